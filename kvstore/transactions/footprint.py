"""What a request may touch, whichever way its conditions turn out."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from kvstore.api import operations as ops
from kvstore.state.spans import Span, first_key


@dataclass(slots=True)
class Footprint:
    reads: list[Span] = field(default_factory=list)
    writes: list[Span] = field(default_factory=list)
    for_update: list[Span] = field(default_factory=list)  # Reads that announce a write.
    appends: list[Span] = field(default_factory=list)  # Writes whose keys the commit will name.
    # These conflict with nothing, and matter only to access control.
    past_reads: list[Span] = field(default_factory=list)
    fenced: list[bytes] = field(default_factory=list)  # The names of locks.
    jobs: list[ops.JobOperation] = field(default_factory=list)
    leases: list[int] = field(default_factory=list)  # 0 for a key that has only a `ttl`.

    def add(self, action: ops.Action) -> "Footprint":
        match action:
            case ops.Put():
                self.writes.append(action.key)
                if action.expiry:
                    self.leases.append(action.expiry.lease)
            case ops.Get() | ops.List():
                span = action.key if isinstance(action, ops.Get) else action.range
                (self.reads if action.revision is None else self.past_reads).append(span)
                if action.for_update and action.revision is None:
                    self.for_update.append(span)
            case ops.Add() | ops.Delete() | ops.DeleteRange():  # Their results tell what was there.
                span = action.range if isinstance(action, ops.DeleteRange) else action.key
                self.reads.append(span)
                self.writes.append(span)
            case ops.Append():
                self.appends.append(appended_range(action.prefix))
                if action.expiry:
                    self.leases.append(action.expiry.lease)
            case ops.Scan():
                (self.reads if action.revision is None else self.past_reads).append(action.span)
            case ops.Touch():
                self.reads.append(action.key)
                self.writes.append(action.key)
                if action.expiry:
                    self.leases.append(action.expiry.lease)
            case ops.Acquire() if action.marked:
                self.writes.append(ops.mark_of(action.name, action.lease))
            case ops.Release() if action.lease:
                self.writes.append(ops.mark_of(action.name, action.lease))
            case ops.Txn():
                self.add_conditions(action.conditions)
                for part in (*action.then, *(action.otherwise or ())):
                    self.add(part)
            case ops.Batch():
                for part in action.operations:
                    self.add(part)
            case ops.Enqueue() | ops.Ack() | ops.Retry() | ops.Extend():
                self.jobs.append(action)
        return self

    def add_conditions(self, conditions: Iterable[ops.Condition]) -> "Footprint":
        for condition in conditions:
            if isinstance(condition, ops.KeyCondition | ops.RevisionIn):
                self.reads.append(condition.key)
            elif isinstance(condition, ops.RangeCondition):
                self.reads.append(condition.range)
            elif isinstance(condition, ops.Compare):
                self.reads.append(condition.span)
            else:
                self.fenced.append(condition.lock)
        return self


def footprint(command: ops.Command) -> Footprint:
    return Footprint().add_conditions(command.conditions).add(command.action)


def appended_range(prefix: bytes) -> ops.Range:
    """Holds every key that an append can make: they go on with a digit."""
    return ops.Range(prefix + b"0", prefix + b":")


def merged(spans: Iterable[Span]) -> list[Span]:
    """The same keys, in ranges that do not overlap. A search then finds each key once."""
    distinct = dict.fromkeys(spans)
    ranges: list[ops.Range] = []
    for span in sorted((s for s in distinct if isinstance(s, ops.Range)), key=first_key):
        if ranges and span.start < ranges[-1].end:
            ranges[-1] = ops.Range(ranges[-1].start, max(ranges[-1].end, span.end))
        else:
            ranges.append(span)
    return [*(span for span in distinct if isinstance(span, bytes)), *ranges]
