"""How long one request may wait, and when its watchdog is due. Both transports go by this."""

from time import monotonic

from kvstore.client.core.effects import Link, Send

_IDLE_S_MIN = 0.1  # A connection that was used more recently than this counts as busy.
_PROGRESS_BYTES_MIN = 16 * 1024  # A trickle of less earns no more time.

# Balancers and NATs forget idle connections without a word, and few of them sooner than this.
IDLE_S_MAX = 15

# Looking up a member of an enum is slow.
_CONNECTING, _REPLACEABLE = Link.CONNECTING, Link.REPLACEABLE


class Waiting:
    __slots__ = ("_moved_bytes", "deadline", "link", "send", "slice_s")

    def __init__(self, send: Send) -> None:
        self.send = send
        self.link = _CONNECTING
        self.deadline = monotonic() + send.timeout_s
        # How long to wait before the next look at the deadline and the watchdog.
        self.slice_s = send.timeout_s
        if send.watchdog and send.watchdog.patience_s < send.timeout_s:
            self.slice_s = send.watchdog.patience_s
        self._moved_bytes = 0

    def next_slice_s(self) -> float:
        left_s = self.deadline - monotonic()
        return min(self.send.watchdog.patience_s, left_s) if self.send.watchdog else left_s

    def on_connected(self, has_more_addresses: bool) -> None:
        self.link = Link.REPLACEABLE if has_more_addresses else Link.NEW

    def on_reused(self, idle_s: float) -> None:
        self.link = Link.WAS_IDLE if idle_s >= _IDLE_S_MIN else _REPLACEABLE

    def on_progress(self, size: int) -> None:
        """A transfer that is moving is not begun again, for as long as its call has time."""
        if self.link is Link.WAS_IDLE:
            self.link = Link.REPLACEABLE
        self._moved_bytes += size
        if self._moved_bytes >= _PROGRESS_BYTES_MIN and (watchdog := self.send.watchdog):
            extended = min(monotonic() + 2 * watchdog.patience_s, watchdog.deadline)
            self.deadline, self._moved_bytes = max(self.deadline, extended), 0
