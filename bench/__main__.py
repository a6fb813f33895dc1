"""The command line: take the rows, set-up by set-up, save each as it ends, and print a table."""

import math
import os
import platform
import resource
import shutil
import signal
import sys
import sysconfig
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

import click

from bench.compare import priorities, report, results
from bench.compare.errors import BenchError
from bench.compare.measures import Finding
from bench.compare.results import Record
from bench.compare.rows import GROUPS, ROWS, select
from bench.compare.rows.row import Row, Share
from bench.compare.runner import LAUNCHERS, Stage
from bench.compare.setups import ETCD, Settings
from bench.compare.systems import etcd_nodes

POSITIVE = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([*GROUPS, *(row.name for row in ROWS)]))
@click.option(
    "--system",
    "systems",
    multiple=True,
    default=list(LAUNCHERS),
    type=click.Choice(list(LAUNCHERS)),
    help="Which store to measure.",
)
@click.option(
    "--seconds", default=1, type=POSITIVE, help="Length of a round; some rows take 2 or 3x."
)
@click.option("--rounds", default=3, type=POSITIVE, help="For a median, and a spread.")
@click.option("--other-rounds", type=POSITIVE, help="Fewer, for all but the main rows.")
@click.option("--minutes", type=click.FloatRange(min=0), help="Start no row after this long.")
@click.option("--soak-seconds", default=10, type=POSITIVE, help="Length of a round of `elections`.")
@click.option("--level-seconds", default=600, type=click.IntRange(min=4), help="Length of `level`.")
@click.option(
    "--shrink",
    default=1,
    type=click.Choice([1, 10, 100]),
    help="Divide the counts of keys by this, to see that rows work.",
)
@click.option(
    "--results",
    "file",
    default=results.DEFAULT_FILE,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Each row replaces its earlier result here.",
)
@click.option("--fresh", is_flag=True, help="Drop all earlier results first.")
def main(
    names: Sequence[str],
    systems: Sequence[str],
    rounds: int,
    other_rounds: int | None,
    minutes: float | None,
    file: Path,
    fresh: bool,
    **options: int,
) -> None:
    """Compare kvstore with etcd on the rows and groups named, or on all but `level`.

    The most important go first, and each is saved as it ends.
    Exits with 1 if a row could not be measured. A missed target is only reported.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that the nodes stop.
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # Each watcher takes one, here and in the nodes, which inherit it.
        resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    deadline = time.monotonic() + (math.inf if minutes is None else 60 * minutes)
    rows, other_rounds = priorities.in_order(select(names)), other_rounds or rounds
    systems = [name for name in systems if any(name in row.systems for row in rows)]
    etcd_nodes.prefer_newest()
    require_programs(rows, systems)
    if fresh:
        file.write_text("{}\n")
    results.load(file)  # A bad file is refused before any time is spent.
    settings = Settings(
        options["seconds"], options["soak_seconds"], options["level_seconds"], options["shrink"]
    )
    conditions = describe(settings, rounds, other_rounds, systems)
    click.echo(conditions, err=True)

    records: dict[str, Record] = {}
    measured = [row for row in rows if not isinstance(row.measure, Share)]
    for setup in dict.fromkeys(row.setup for row in measured):
        if time.monotonic() > deadline:
            break
        began, sharing = time.monotonic(), [row for row in measured if row.setup is setup]
        with closing(Stage(replace(settings, setup=setup))) as stage:
            for row in sharing:
                if time.monotonic() > deadline and not isinstance(row.measure, Finding):
                    break
                count = rounds if row.name in priorities.MAIN_ROWS else other_rounds
                peaks = records[row.paced_by].figures(ETCD) if row.paced_by else []
                record = stage.compare(row, systems, count, median(peaks) if peaks else None)
                record.conditions, records[row.name] = conditions, record
                results.save(file, row.name, record)
        click.echo(f"That set-up and its rows took {time.monotonic() - began:.0f} s.", err=True)

    if records:
        click.echo(f"\n{conditions}\n\n{report.table(results.outcomes(rows, records))}")
    late = [row for row in measured if row.name not in records]
    if groups := [name for name in GROUPS if any(row in late for row in GROUPS[name])]:
        click.echo(f"\nThere was no time for all the rows of: {' '.join(groups)}")
    failures = [
        f"{name} on {system}: {reason}"
        for name, record in records.items()
        for system, reason in record.failures.items()
    ]
    if failures:
        raise BenchError("\n".join(failures))


def require_programs(rows: Sequence[Row], systems: Sequence[str]) -> None:
    def wanted(*groups: str) -> bool:
        return ETCD in systems and any(row in GROUPS[group] for group in groups for row in rows)

    for program, needed in [
        ("wrk", True),
        ("etcd", ETCD in systems),
        ("etcdctl", wanted("backups", "commands")),
        ("benchmark", wanted("grpc")),
        ("grpc-load", any(row.name.startswith("etcd-api") for row in rows)),
        ("strace", any(row.setup.sync_ms for row in rows)),
    ]:
        if needed and shutil.which(program) is None:
            raise BenchError(f"{program} is not on PATH; see docs/reference/benchmarks.md.")


def describe(settings: Settings, rounds: int, other_rounds: int, systems: Sequence[str]) -> str:
    build = "optimised" if is_optimised() else "NOT optimised, which slows only kvstore"
    others = f" --other-rounds {other_rounds}" if other_rounds != rounds else ""
    parts = [
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        f"Python {platform.python_version()} ({build})",
        ETCD in systems and f"etcd {etcd_nodes.version()}",
        f"`--rounds {rounds}{others} --seconds {settings.seconds}`",
        settings.shrink > 1 and f"a trial with 1/{settings.shrink} of the keys",
    ]
    return ", ".join(part for part in parts if part)


def is_optimised() -> bool:
    """Whether this Python was built with profile-guided optimisation.

    Debian's is, but reports the flags of its shared library, which is built without.
    """
    is_debians = sys.base_prefix == "/usr" and Path("/etc/debian_version").exists()
    return is_debians or "--enable-optimizations" in (sysconfig.get_config_var("CONFIG_ARGS") or "")


if __name__ == "__main__":
    main(prog_name="python -m bench")
