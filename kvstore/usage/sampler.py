"""Count what this node has been asked in the last minute, by key and by access token.

Operations are sampled: each only counts down to the next sample, and the gaps grow with the load so
that a second has a few hundred samples. The gaps are random, so no pattern of requests hides a key.
Waits, conflicts and refusals are rarer, and each is counted. A second's tables are bounded: once
one is full it takes no new names, and a name that is busy is in it by then.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from enum import IntEnum
from random import Random

import msgspec
from msgspec import Struct

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.usage.work import Work, key_of

_SAMPLES_PER_SECOND, _SAMPLES_AT_ONE_GAP = 250, 300
_NAMES_MAX = 1000  # In one table of one second.
_REPORTED_MAX = 2 * limits.TOP_ROWS_MAX  # Of one table. More than are shown, as nodes differ.

HOLD_OTHERS = {ops.Txn, ops.Batch, ops.Joined}


class Measure(IntEnum):
    """The first two are by token, and the others by key. They are sent between nodes."""

    OPERATIONS = 0
    REFUSED = 1
    READS = 2
    WRITES = 3
    WAITS = 4
    WAITED_MS = 5
    CONFLICTS = 6
    SAMPLES = 7  # How many the key's reads and writes were estimated from. It is not reported.


Name = bytes | int  # A key, or a token's id.
Tables = dict[Measure, dict[Name, float]]


class Question(Struct, array_like=True, tag="top"):
    seconds: int
    prefixes: tuple[bytes, ...]  # Of the keys that the asker may see.
    token: int | None  # The only one that it may see, if it may not see all.


class Report(Struct, array_like=True):
    seconds: float  # What it covers: the whole seconds that were asked for, and the present one.
    tables: Tables


decode_report = msgspec.msgpack.Decoder(Report).decode


class Sampler:
    def __init__(self, seed: int) -> None:
        self._random = Random(seed).random
        self._now_ms = 0.0
        self._tables: Tables = defaultdict(dict)
        # Each second's start and tables. The last is the present one.
        self._seconds: deque[tuple[float, Tables]] = deque(maxlen=limits.TOP_SECONDS_MAX + 1)
        self._gap = 1  # On average, in operations.
        self.to_skip = 0  # While it is above 0, to `count` one operation is only to lower it.
        self._samples = 0  # In the present second.

    def count(self, work: Work, token: int) -> None:
        if self.to_skip and type(work) not in HOLD_OTHERS:
            self.to_skip -= 1
            return
        parts: Sequence[Work] = (work,)
        if isinstance(work, ops.Batch):
            parts = work.operations
        elif isinstance(work, ops.Txn) and work.then:
            parts = work.then
        self.to_skip -= len(parts)
        while self.to_skip < 0:
            self._sample(parts[self.to_skip], token)

    def add(self, measure: Measure, name: Name, amount: float = 1) -> None:
        table = self._tables[measure]
        if name in table or len(table) < _NAMES_MAX:
            table[name] = table.get(name, 0) + amount

    def on_tick(self, now_ms: float) -> None:
        self._now_ms = now_ms
        if self._seconds and now_ms < self._seconds[-1][0] + 1000:
            return
        operations = sum(self._tables[Measure.OPERATIONS].values())
        self._gap, self._samples = 1 + int(operations // _SAMPLES_PER_SECOND), 0
        self.to_skip = int(self._random() * self._gap)
        self._tables = defaultdict(dict)
        self._seconds.append((now_ms, self._tables))

    def answer(self, question: Question) -> Report:
        """The largest figures that the asker may see."""
        recent = list(self._seconds)[-question.seconds - 1 :]
        report = Report((self._now_ms - recent[0][0]) / 1000 if recent else 0, {})
        totals = {measure: Counter[Name]() for measure in Measure}
        for _, tables in recent:
            for measure, table in tables.items():
                totals[measure].update(table)
        samples = totals.pop(Measure.SAMPLES)
        for counts in totals[Measure.READS], totals[Measure.WRITES]:
            for key in counts:
                if samples[key] <= 1:  # Any key can be drawn once, so that proves one operation.
                    counts[key] = 1
        for measure, counts in totals.items():
            shown = [it for it in counts.most_common() if _may_see(question, it[0])]
            report.tables[measure] = dict(shown[:_REPORTED_MAX])
        return report

    def _sample(self, part: Work, token: int) -> None:
        self.add(Measure.OPERATIONS, token, self._gap)
        if not isinstance(part, str) and (key := key_of(part)) is not None:
            writes = not isinstance(part, bytes) and ops.may_write(part)
            self.add(Measure.SAMPLES, key)
            self.add(Measure.WRITES if writes else Measure.READS, key, self._gap)
        self._samples += 1
        if self._samples % _SAMPLES_AT_ONE_GAP == 0:  # The load has risen within this second.
            self._gap *= 8
        self.to_skip += 1 + int(self._random() * (2 * self._gap - 1))


def _may_see(question: Question, name: Name) -> bool:
    if isinstance(name, bytes):
        return name.startswith(question.prefixes)
    return question.token in (None, name)
