"""`make faults`: real clusters under random faults, round after round.

`kinds` has the faults, and `workloads/` the clients and what they may expect. A round also fails on
a 500, a traceback, a node that exits by itself, a trace in which one epoch could have two
primaries, or a slow recovery. A seed fixes the random choices but not the timing, so a rerun is
similar and not the same.

A failed round's folder stays under `--out`. Start with `timeline.txt`, which has the violations,
faults and changes of role in order of time. `history.jsonl` has every operation.
"""

import math
import os
import signal
import sys
import time
from itertools import count, islice
from pathlib import Path
from random import randrange

import click

from tests.faults import kinds, workloads
from tests.faults.injected.plants import PLANTS
from tests.faults.report import summary
from tests.faults.rounds import Plan, run_round

_ROUND_S = 60


def _some_of(flag, known):
    def parse(context, parameter, text):
        names = tuple(dict.fromkeys(text.replace(",", " ").split()))
        if unknown := [name for name in names or [""] if name not in known]:
            raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return names

    help = f"With commas; all by default: {', '.join(known)}."
    return click.option(flag, default=",".join(known), callback=parse, metavar="NAMES", help=help)


@click.command()
@click.option("--minutes", type=click.FloatRange(0, 10_000, min_open=True), default=30)
@click.option("--seed", type=int, help="Of the first round. The next ones count up from it.")
@click.option("--nodes", type=click.Choice([3, 5]), help="By default 3 for odd seeds, else 5.")
@_some_of("--workloads", workloads.ALL)
@_some_of("--faults", kinds.ALL)
@click.option("--plant", type=click.Choice(list(PLANTS)), help="A bug that the run should catch.")
@click.option("--keep-going", is_flag=True, help="Do not stop at the first round that fails.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="kvstore-faults",
    help="Where rounds run, and where one that fails leaves its evidence.",
)
def main(minutes, seed, nodes, keep_going, out, **choices):
    """Run real clusters under random faults, and check what their clients saw."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the nodes are stopped.
    for name in [name for name in os.environ if name.startswith("KVSTORE_")]:
        del os.environ[name]
    began, logs = time.monotonic(), []
    rounds = math.ceil(60 * minutes / _ROUND_S)  # Of equal length: a stub is too short to judge.
    for round_seed in islice(count(randrange(10**6) if seed is None else seed), rounds):
        plan = Plan(round_seed, nodes or (5, 3)[round_seed % 2], 60 * minutes / rounds, **choices)
        folder = out.resolve() / f"{time.strftime('%Y%m%d-%H%M%S')}-seed-{round_seed}"
        logs.append(log := run_round(plan, folder))
        click.echo(log.headline())
        if log.violations:
            click.echo(f"{log.verdict(3)}\nSee {folder / 'timeline.txt'}")
            if not keep_going:
                break
    click.echo(f"\n{summary(logs)}")
    click.echo(f"{'took':<20}{time.monotonic() - began:.0f} s")
    sys.exit(any(log.violations for log in logs))


if __name__ == "__main__":
    main()
