"""Pass the primary's role on without failing a request.

The primary lets the application finish what it has open, stops sequencing, waits until its
successor has the whole log, and tells it to stand. Origins resend what was left unsequenced. This
is how the highest id gets the role back, as bully has it, and how a primary shuts down.
"""

from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.messages import TakeOver
from kvstore_cluster.total_order.replication import Replication

# In election timeouts. When the grace runs out, a primary that is leaving goes on regardless, and
# one that is not keeps its role for now.
DRAIN, LEAVING_GRACE, _GRACE = 2, 10, 1
_BACKOFF_MAX = 16


class HandOver:
    def __init__(
        self, context: Context, detector: FailureDetector, replication: Replication
    ) -> None:
        self._context = context
        self._detector = detector
        self._replication = replication
        self.successor: int | None = None
        self._application_is_busy = False
        self._began_ms = 0.0
        self._drain_from = 0.0  # In timeouts since it began.
        self._out_of_grace = False
        self._sent_take_over = False
        self._backoff = 1
        self._steady_since_ms: dict[int, float] = {}
        self._last_commit = 0  # At the last check. A node keeps up if it applies that by the next.
        self._check_ms = 0.0

    @property
    def draining(self) -> bool:
        return self.successor is not None and (self._out_of_grace or not self._application_is_busy)

    def set_application_busy(self, busy: bool) -> None:
        """While it is busy, sequencing goes on, so that it can finish what it has open."""
        self._application_is_busy = busy

    def on_tick(self, leaving: bool) -> None:
        """Choose a successor if the role should move, or give up on one that takes too long."""
        context = self._context
        timeouts = (context.awake_ms - self._began_ms) / context.timers.timeout_ms
        if not self.draining:
            self._drain_from = timeouts
        grace = LEAVING_GRACE if leaving else _GRACE
        self._out_of_grace = leaving and self.successor is not None and timeouts >= grace
        self._track_steadiness()
        if self.successor is None:
            self.successor = self._best_replica() if leaving else self._steady_higher_id()
            if self.successor is not None:
                self._began_ms, self._drain_from = context.awake_ms, 0
                context.notes.append(f"handing the primary's role to node {self.successor}")
        elif timeouts >= (self._drain_from + DRAIN if self.draining else DRAIN + grace):
            context.notes.append(f"node {self.successor} did not take over; carrying on")
            self.successor = None
            self._steady_since_ms.clear()
            self._backoff = min(2 * self._backoff, _BACKOFF_MAX)
        self._sent_take_over = False

    def advance(self) -> None:
        """Tell the successor to stand once it has the whole log, like Raft's TimeoutNow."""
        if self.successor is None or self._sent_take_over or not self.draining:
            return
        log = self._context.log
        if self._replication.acked(self.successor) == log.commit == log.tip.index:
            self._sent_take_over = True
            self._context.send(self.successor, TakeOver())

    def _track_steadiness(self) -> None:
        """Note since when each voter has been in touch, eligible, and keeping up with the log."""
        context = self._context
        checking = context.awake_ms >= self._check_ms
        self._steady_since_ms = {
            node: self._steady_since_ms.get(node, context.awake_ms)
            for node, heartbeat in self._detector.voters_in_touch().items()
            if heartbeat.eligible and not (checking and heartbeat.applied < self._last_commit)
        }
        if checking:
            self._last_commit = context.log.commit
            self._check_ms = context.awake_ms + 2 * context.timers.timeout_ms

    def _steady_higher_id(self) -> int | None:
        context = self._context
        highest = max(self._steady_since_ms, default=context.id)
        if highest <= context.id:
            return None
        steady_ms = context.awake_ms - self._steady_since_ms[highest]
        return highest if steady_ms >= context.timers.steady_ms * self._backoff else None

    def _best_replica(self) -> int | None:
        commit = self._context.log.commit
        able = [
            node
            for node, heartbeat in self._detector.voters_in_touch().items()
            if heartbeat.eligible
        ]
        acked = self._replication.acked
        return max(able, key=lambda node: (min(acked(node), commit), node), default=None)
