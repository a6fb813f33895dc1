"""Take the rows of one set-up, on one cluster of each store, in short alternating rounds.

The store whose turn it is not is left idle: stopping it would cost it an election on waking. Each
turn ends only when its store has gone quiet, and the store that goes first changes every round.
Any error fails only the row that met it, so that a long run goes on.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from itertools import count

import click

from bench.compare.drivers.workloads import fill
from bench.compare.measures import Finding, Sample, Survey, await_quiet
from bench.compare.report import number
from bench.compare.results import Record
from bench.compare.rows.row import Row, Share
from bench.compare.scenarios import resource_use
from bench.compare.setups import BASELINE, ETCD, OURS, Settings, Setup
from bench.compare.systems import baseline, etcd, ours
from bench.compare.systems.base import System, settle

LAUNCHERS: dict[str, Callable[[Setup], AbstractContextManager[System]]] = {
    OURS: ours.launch,
    ETCD: etcd.launch,
    BASELINE: baseline.launch,
}

_turns = count()


class Stage:
    """The clusters of one set-up. Each starts when a row first needs it. Close it to stop them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._systems: dict[str, System] = {}
        self._exits = {name: ExitStack() for name in LAUNCHERS}
        # A survey's failure is kept too, so that each of its rows does not wait for it again.
        self._surveys: dict[tuple[Survey, str, int], Mapping[str, Sample] | Exception] = {}

    def close(self) -> None:
        with ExitStack() as all_:
            for each in self._exits.values():
                all_.push(each)

    def compare(self, row: Row, names: Sequence[str], rounds: int, peak: float | None) -> Record:
        names = [name for name in names if name in row.systems]
        record, seconds = Record(), row.length * self._settings.seconds
        self._prepare([name for name in names if name not in self._systems], record)
        for round_ in range(1 if row.once else rounds):
            settings = replace(self._settings, seconds=seconds, round=round_, peak=peak)
            for name in names[:: -1 if next(_turns) % 2 else 1]:
                if name in record.failures:
                    continue
                try:
                    sample = self._sample(row, name, settings)
                except Exception as error:
                    record.failures[name] = str(error) or repr(error)
                    if not isinstance(row.measure, Finding):
                        self._drop_if_broken(name)
                else:
                    record.samples.setdefault(name, []).append(sample)
                    remark = sample.remark and f" ({sample.remark})"
                    click.echo(f"{row.name} on {name}: {number(sample.figure)}{remark}", err=True)
        for name, reason in record.failures.items():
            click.echo(f"{row.name} on {name}: FAILED: {reason}", err=True)
        return record

    def _prepare(self, names: Sequence[str], record: Record) -> None:
        """Start and fill clusters, side by side."""
        settings = self._settings

        def prepare(name: str) -> None:
            try:
                system = self._exits[name].enter_context(LAUNCHERS[name](settings.setup))
                settle(system)
                keys = random.Random(0).sample(settings.keys, len(settings.keys))
                fill(system, keys, settings.value)
                await_quiet(system)
                self._systems[name] = system
            except Exception as error:
                record.failures[name] = f"while setting up: {error}"
                self._exits[name].close()

        with ThreadPoolExecutor() as pool:
            list(pool.map(prepare, names))

    def _sample(self, row: Row, name: str, settings: Settings) -> Sample:
        system, measure = self._systems[name], row.measure
        assert not isinstance(measure, Share)
        if isinstance(measure, Finding):
            return self._survey(measure.survey, name, settings)[measure.name]
        settle(system)
        sample = measure(system, settings)
        await_quiet(system)
        return replace(
            sample,
            memory_mib=resource_use.memory_mib(system),
            disk_mib=resource_use.disk_mib(system),
        )

    def _survey(self, survey: Survey, name: str, settings: Settings) -> Mapping[str, Sample]:
        key, system = (survey, name, settings.round), self._systems[name]
        if key not in self._surveys:
            try:
                settle(system)
                self._surveys[key] = survey(system, settings)
                await_quiet(system)
            except Exception as error:
                self._surveys[key] = error
        if isinstance(found := self._surveys[key], Exception):
            raise found
        return found

    def _drop_if_broken(self, name: str) -> None:
        """So that the next row gets a new cluster, in place of this row's failure."""
        try:
            settle(self._systems[name], timeout_s=5)
        except Exception:
            del self._systems[name]
            self._exits[name].close()
