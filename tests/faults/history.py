"""What the clients of a real cluster asked and were told, and what a check can find wrong in it."""

import json
import math
import threading
import time
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

_SHOWN_MAX = 160  # Characters of a value or a result in a line.


class Outcome(StrEnum):
    OK = "ok"
    FAILED = "failed"  # It was not applied, and never will be.
    UNKNOWN = "unknown"  # It may take effect at any time after it was invoked, or never.


@dataclass(eq=False)
class Operation:
    workload: str
    client: str
    node: int | None  # The first that was asked; None if a client library chose.
    kind: str
    key: str | None = None
    value: object = None  # The rest of what was asked.
    invoked: float = 0.0  # Both times are from time.monotonic().
    completed: float | None = None
    outcome: Outcome = Outcome.UNKNOWN
    result: object = None
    error: str | None = None

    @property
    def ok(self):
        return self.outcome is Outcome.OK

    @property
    def failed(self):
        return self.outcome is Outcome.FAILED

    @property
    def settled(self):
        """The time by which it had surely taken effect."""
        return self.completed if self.ok else math.inf

    def complete(self, outcome, result=None, error=None):
        self.completed = time.monotonic()
        self.result, self.error = result, error
        self.outcome = outcome

    def line(self, origin=0.0):
        """Itself in one line, with times in seconds after `origin`."""
        end = "" if self.completed is None else f"{self.completed - origin:.3f}"
        who = f"{self.workload}/{self.client}" + (f" at node {self.node}" if self.node else "")
        asked = " ".join(filter(None, [self.kind, self.key, _shown(self.value)]))
        told = " ".join(filter(None, [self.outcome, _shown(self.result), _shown(self.error)]))
        return f"{self.invoked - origin:.3f}..{end} {who}: {asked} -> {told}"

    def __str__(self):
        return self.line()


@dataclass
class Violation:
    message: str
    operations: list[Operation] = field(default_factory=list)

    def describe(self, origin=0.0):
        return "\n    ".join([self.message, *(op.line(origin) for op in self.operations)])

    def __str__(self):
        return self.describe()


class History:
    """Operations in the order that they were invoked. Any thread may add to it or iterate."""

    def __init__(self):
        self._lock = threading.Lock()
        self._operations = []

    def invoke(self, workload, client, node, kind, key=None, value=None):
        """Call it before the request is sent. The outcome is unknown until `complete`."""
        with self._lock:
            operation = Operation(workload, client, node, kind, key, value, time.monotonic())
            self._operations.append(operation)
        return operation

    def of(self, workload):
        return [operation for operation in self if operation.workload == workload]

    def write(self, path):
        """Saves it as JSON lines."""
        with Path(path).open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(vars(operation), default=repr) + "\n" for operation in self)

    def __iter__(self):
        with self._lock:
            return iter(list(self._operations))

    def __len__(self):
        return len(self._operations)


def _shown(value):
    if value is None:
        return ""
    text = json.dumps(value, default=repr)
    half = _SHOWN_MAX // 2
    return text if len(text) <= _SHOWN_MAX else f"{text[:half]} ... {text[-half:]}"
