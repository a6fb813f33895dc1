"""Decide whether reads keep the four session guarantees.

A client makes one operation at a time. A `write` has a value of its own, and replaces at least the
versions of its key that are in its client's *past*: the writes that the client made or read, and
all that their writers had in theirs. A `read` gives a list of the key's versions. It must show none
that a write in its past replaced, and must not be empty if there is such a write. How that write
came to be in the past names the guarantee.

Sets of writes are integers, with a bit for each.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count

from tests.faults.history import Operation, Violation


@dataclass
class _Past:
    written: int = 0
    read: int = 0
    written_before: int = 0  # By the writers of what it read.
    rest: int = 0

    @property
    def whole(self):
        return self.written | self.read | self.written_before | self.rest

    def guarantees(self):
        yield "read your writes", self.written
        yield "monotonic reads", self.read
        yield "monotonic writes", self.written_before
        yield "writes follow reads", self.rest


@dataclass
class _Write:
    op: Operation
    bit: int
    written_before: int
    past: int


def check(operations, may_be_lost=lambda write: False):
    """No read has to reflect a write that `may_be_lost`. Gives a client's first violation."""
    pasts, numbers, violations = defaultdict(_Past), count(), {}
    writes = defaultdict(dict)  # By key and value.
    binding = defaultdict(list)  # By key.
    relevant = [op for op in operations if op.ok or op.kind == "write"]
    for op in sorted(relevant, key=lambda op: op.invoked if op.kind == "write" else op.completed):
        past = pasts[op.client]
        if op.kind == "write":
            write = _Write(op, 1 << next(numbers), past.written, past.whole)
            writes[op.key][op.value] = write
            if not may_be_lost(op):
                binding[op.key].append(write)
            if op.ok:  # Or the client has no token for it.
                past.written |= write.bit
        elif violation := _judge(op, past, writes[op.key], binding[op.key]):
            violations.setdefault(op.client, violation)
    return list(violations.values())


def _judge(read, past, writes, binding):
    if len(set(read.result)) < len(read.result):
        return Violation(f"{read.key} has a version twice", [read])
    shown = 0
    for value in read.result:
        if not (write := writes.get(value)):
            return Violation(f"nobody had written {value} to {read.key}", [read])
        if write.op.failed:
            return Violation(f"{read.key} has {value}, which was refused", [write.op, read])
        shown |= write.bit
        past.read |= write.bit
        past.written_before |= write.written_before
        past.rest |= write.past
    newer = [write for write in reversed(binding) if write.past & shown or not shown]
    for guarantee, known in past.guarantees():
        for write in newer:
            if write.bit & known:
                message = f"{guarantee}: a read of {read.key} is older than a write in its past"
                return Violation(message, [write.op, read])
    return None
