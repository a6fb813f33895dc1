"""One transaction as its client sees it: numbered steps, their replies, and its time limits."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kvstore.api import limits
from kvstore.state.packing import Packed
from kvstore.state.results import Outcome
from kvstore.state.steps import Steps
from kvstore.transactions.calls import Begin
from kvstore.transactions.transaction import Transaction
from kvstore_cluster.calls import CallId


@dataclass(eq=False, slots=True)
class Task:
    """A call that is being worked on, and everyone who has made it."""

    steps: Steps[Outcome]
    deadline_ms: float
    on_done: Callable[[Outcome], None]
    callers: dict[CallId, None] = field(default_factory=dict)
    number: int = 0
    commits: bool = False
    on_pause: Callable[[], object] = lambda: None


class OpenTransaction:
    def __init__(self, transaction: Transaction, begin: Begin, now_ms: float) -> None:
        self.transaction = transaction
        self.task: Task | None = None
        self.replies: dict[int, Packed] = {}  # By step.
        self.size = 0  # Of all its calls and replies.
        self.charge = 0  # The memory that it was last found to take.
        self.began_ms = self.active_ms = now_ms
        self._timeout_ms = begin.timeout_ms or 1000 * limits.TRANSACTION_AGE_S
        self._idle_ms = begin.idle_timeout_ms or 1000 * limits.TRANSACTION_IDLE_S
        self._blocking_ms = begin.idle_timeout_ms or 1000 * limits.TRANSACTION_BLOCKING_IDLE_S

    def overdue(self, now_ms: float, is_awaited: Callable[[], bool]) -> str | None:
        """Why its time is up, if it is."""
        idle_ms = 0 if self.task else now_ms - self.active_ms
        if now_ms - self.began_ms > self._timeout_ms:
            return f"it was open for more than {self._timeout_ms / 1000:g} s"
        if idle_ms > self._idle_ms:
            return f"it was idle for more than {self._idle_ms / 1000:g} s"
        if idle_ms > self._blocking_ms and is_awaited():
            return f"it was idle for more than {self._blocking_ms / 1000:g} s while others waited"
        return None
