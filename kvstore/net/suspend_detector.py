"""Notice that this process was suspended, because requests may have lain in its sockets meanwhile.

Their clients have long since resent them to other nodes. If the cluster has forgotten such a
write's idempotency key by now, the copy here would be applied a second time.
"""

from math import inf

from kvstore.net.clock import now_ms

_PAUSE_MS_MAX = 30_000
_BACKLOG_MS = 2000  # For accepting the connections that were made during a pause.


class SuspendDetector:
    def __init__(self) -> None:
        self._ticked_ms = now_ms()
        self._stale_until_ms = -inf

    def tick(self) -> None:
        """Call this each second."""
        now = now_ms()
        if now - self._ticked_ms > _PAUSE_MS_MAX:
            self._stale_until_ms = now + _BACKLOG_MS
        self._ticked_ms = now

    def may_be_stale(self, accepted_ms: float) -> bool:
        """Whether a connection that was accepted then may hold requests from a long pause."""
        self.tick()  # After a pause, sockets may be read before timers run.
        return accepted_ms < self._stale_until_ms
