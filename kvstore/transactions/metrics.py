"""Count how a node's transactions end, and how long locks are waited for, over all its epochs."""

from enum import StrEnum, auto
from itertools import product

from kvstore.api.errors import ConditionFailed, Conflict, KVError, TooLarge
from kvstore.metrics.measures import Histogram
from kvstore.transactions.calls import Mode


class Cause(StrEnum):
    CONFLICT = auto()
    DEADLOCK = auto()
    TIMEOUT = auto()  # A step ran out of time, mostly while it waited for a lock.
    ABANDONED = auto()  # Idle or open for too long.
    CONDITION = auto()
    CLIENT = auto()
    LIMIT = auto()
    FAILOVER = auto()
    ERROR = auto()

    @classmethod
    def of_step(cls, error: KVError) -> "Cause":
        """Why a step that fails with this error ends its transaction."""
        kinds = {Conflict: cls.CONFLICT, ConditionFailed: cls.CONDITION, TooLarge: cls.LIMIT}
        return next((cause for kind, cause in kinds.items() if isinstance(error, kind)), cls.ERROR)


class TransactionMetrics:
    def __init__(self) -> None:
        self.open = 0
        # All start at 0, or Prometheus would miss each one's first rise.
        self.commits = dict.fromkeys(Mode, 0)
        self.aborts = dict.fromkeys(product(Mode, Cause), 0)
        self.lock_waits = Histogram()

    def on_end(self, mode: Mode, cause: Cause | None) -> None:
        self.open -= 1
        if cause:
            self.aborts[mode, cause] += 1
        else:
            self.commits[mode] += 1
