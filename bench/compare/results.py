"""What was measured of each row, what follows from it, and the file that keeps it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import msgspec

from bench.compare.errors import BenchError
from bench.compare.measures import Sample
from bench.compare.rows.row import Row, Share
from bench.compare.setups import ETCD, OURS

DEFAULT_FILE = Path(__file__).parents[1] / "results.json"


@dataclass
class Record:
    """Every round of one row, by system. One failed round leaves its system without a figure."""

    samples: dict[str, list[Sample]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    conditions: str = ""

    def trusted(self, system: str) -> list[Sample]:
        return [] if system in self.failures else self.samples.get(system, [])

    def figures(self, system: str) -> list[float]:
        return [sample.figure for sample in self.trusted(system)]


@dataclass(frozen=True)
class Outcome:
    row: Row
    record: Record

    def figure(self, system: str) -> float | None:
        figures = self.record.figures(system)
        return self.row.combine_rounds(figures) if figures else None

    def typical(self, system: str, read: Callable[[Sample], float | None]) -> float | None:
        """The median over the rounds of something else that a sample holds."""
        values = [it for it in map(read, self.record.trusted(system)) if it is not None]
        return median(values) if values else None

    def ratio(self) -> float | None:
        ours, rival = self.figure(OURS), self.figure(self.row.rival)
        return ours / rival if ours is not None and rival else None

    def ratios(self) -> list[float]:
        """One for each round, in which the two figures were taken moments apart."""
        pairs = zip(self.record.figures(OURS), self.record.figures(self.row.rival), strict=False)
        return [ours / rival for ours, rival in pairs if rival]

    def verdict(self) -> str:
        if self.record.failures:
            return "FAILED"
        ours, rival = self.figure(OURS), self.figure(self.row.rival)
        return _word(None if ours is None else self.row.target.met(ours, rival))

    def latency_verdict(self) -> str:
        """Whether our median and our p99 are both no higher than etcd's."""
        pairs = [(self.typical(OURS, it), self.typical(ETCD, it)) for it in (median_us, p99_us)]
        met = [ours <= etcd for ours, etcd in pairs if ours is not None and etcd is not None]
        return _word(all(met) if met else None)


def median_us(sample: Sample) -> float | None:
    return sample.latency.median_us if sample.latency else None


def p99_us(sample: Sample) -> float | None:
    return sample.latency.p99_us if sample.latency else None


def outcomes(rows: list[Row], records: Mapping[str, Record]) -> list[Outcome]:
    """Of those rows that have been measured."""
    return [
        Outcome(row, _share(row, records) if isinstance(row.measure, Share) else records[row.name])
        for row in rows
        if records.keys() >= set(row.needs if isinstance(row.measure, Share) else [row.name])
    ]


def load(file: Path) -> dict[str, Record]:
    try:
        return msgspec.json.decode(file.read_bytes(), type=dict[str, Record])
    except FileNotFoundError:
        return {}
    except msgspec.DecodeError as error:
        raise BenchError(f"{file} is not a file of results: {error}") from error


def save(file: Path, name: str, record: Record) -> None:
    """Replace one row, and keep the others."""
    draft = file.with_name(f"{file.name}.new")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(load(file) | {name: record})) + b"\n")
    draft.replace(file)


def _share(row: Row, records: Mapping[str, Record]) -> Record:
    part, whole = (records[name] for name in row.needs)
    samples = {
        system: [
            Sample(100 * above / below)
            for above, below in zip(part.figures(system), whole.figures(system), strict=False)
        ]
        for system in (OURS, ETCD)
    }
    return Record(samples, part.failures | whole.failures, part.conditions)


def _word(met: bool | None) -> str:
    return {True: "met", False: "MISSED", None: "-"}[met]
