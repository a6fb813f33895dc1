"""The command line: take each row on each system in turn, then print the table.

Every sample has a new cluster and the machine to itself, so no row inherits the history or the
faults of another, and the two figures of a ratio are taken moments apart. The rows of a survey
are the exception: they share a cluster.
"""

import resource
import shutil
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import product

import click

from bench import report
from bench.errors import BenchError
from bench.measures import Finding, Sample, Settings, Survey
from bench.report import ETCD, OURS, Outcome
from bench.rows import GROUPS, ROWS, Row, select
from bench.systems import etcd, ours
from bench.systems.base import settle
from bench.workloads import fill
from kvstore import KVError
from kvstore.testing import ClusterError

LAUNCHERS = {OURS: ours.launch, ETCD: etcd.launch}
REST_S = 1  # Lets a store finish writing the fill to disk before it is timed.
FAILURES = BenchError, KVError, OSError, ClusterError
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
@click.option("--seconds", default=5, type=POSITIVE, help="Length of a rate or latency row.")
@click.option("--rounds", default=1, type=POSITIVE, help="Take each row this often, for a median.")
@click.option("--trials", default=5, type=POSITIVE, help="Faults in a failover row.")
@click.option("--soak-seconds", default=60, type=POSITIVE, help="Length of the elections row.")
def main(
    names: Sequence[str],
    systems: Sequence[str],
    seconds: int,
    rounds: int,
    trials: int,
    soak_seconds: int,
) -> None:
    """Compare three nodes of kvstore with three of etcd, on the rows and groups named, or on all.

    Exits with 1 if a row could not be measured. A missed target is only reported.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that the nodes stop.
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # Each watcher takes one, here and in the nodes, which inherit it.
        resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    require("wrk", package="wrk")
    if ETCD in systems:
        require("etcd", package="etcd-server")
        if any(row in GROUPS["backups"] for row in select(names)):
            require("etcdctl", package="etcd-client")
    settings = Settings(seconds, trials, soak_seconds)
    conditions = report.conditions(settings, rounds, etcd.version() if ETCD in systems else None)

    outcomes = [compare(row, systems, rounds, settings) for row in select(names)]

    click.echo(f"\n{conditions}\n\n{report.table(outcomes)}")
    failures = [
        f"{outcome.row.name} on {system}: {reason}"
        for outcome in outcomes
        for system, reason in outcome.failures.items()
    ]
    if failures:
        raise click.ClickException("\n".join(failures))


def require(program: str, *, package: str) -> None:
    if shutil.which(program) is None:
        raise click.ClickException(f"{program} is not on PATH; Debian's package is {package}.")


def compare(row: Row, systems: Sequence[str], rounds: int, settings: Settings) -> Outcome:
    outcome = Outcome(row)
    measured = [name for name in systems if name == OURS or not row.ours_only]
    for round_, system in product(range(rounds), measured):
        try:
            sample = take_sample(row, system, settings, round_)
        except FAILURES as error:
            outcome.failures[system] = str(error)
            click.echo(f"{row.name} on {system}: FAILED: {error}", err=True)
        else:
            outcome.samples[system].append(sample)
            remark = sample.remark and f" ({sample.remark})"
            click.echo(f"{row.name} on {system}: {sample.figure:,.0f}{remark}", err=True)
    return outcome


def take_sample(row: Row, system_name: str, settings: Settings, round_: int) -> Sample:
    if isinstance(row.measure, Finding):
        found = take_survey(row.measure.survey, system_name, settings, round_)
        if isinstance(found, Exception):
            raise found
        return found[row.measure.name]
    with LAUNCHERS[system_name]() as system:
        settle(system)
        if row.filled:
            fill(system)
            time.sleep(REST_S)
            settle(system)
        return row.measure(system, settings)


@cache
def take_survey(
    survey: Survey, system_name: str, settings: Settings, round_: int
) -> Mapping[str, Sample] | Exception:
    """Once a round. A failure is kept too, so that each row does not wait for it again."""
    try:
        with LAUNCHERS[system_name]() as system:
            settle(system)
            return survey(system, settings)
    except FAILURES as error:
        return error


if __name__ == "__main__":
    main(prog_name="python -m bench")
