"""How much bulk data may be on its way to a peer.

TCP fills every buffer on a slow path, and whatever is sent next waits behind all of it. So bulk
data is sent against receipts, and only as much as crosses in a little more than the path's shortest
round trip. The rule is FAST TCP's (Jin, Wei and Low, 2004). Its constant term gives each of several
senders on one link a share.
"""

import math

_QUEUE_MS = 40  # With a quarter of the round trip: how long other messages may have to wait.
_GROWTH_MAX = 4  # In one round trip.
_BYTES_MAX = 16 << 20
_IDLE_MS = 1000  # After this, what was measured no longer counts.
_SQUEEZED_MS = 2000  # Round trips that stay long under the smallest window are the path's own.


class Window:
    def __init__(self, bytes_min: int) -> None:
        self._bytes_min = bytes_min
        self.size = 2 * bytes_min
        self.sent = 0  # This and the next count bytes from the start.
        self.received = 0
        self._shortest_ms = math.inf
        self._receipt_ms = -math.inf
        self._unsqueezed_ms = 0.0

    @property
    def in_flight(self) -> int:
        return self.sent - self.received

    @property
    def is_open(self) -> bool:
        return self.sent - self.received < self.size

    @property
    def step(self) -> int:
        """How much to send at a time, and between receipts."""
        return self.size // 4

    def restart_if_idle(self, now_ms: float) -> None:
        if self.sent == self.received and now_ms - self._receipt_ms > _IDLE_MS:
            self.size, self._shortest_ms = 2 * self._bytes_min, math.inf

    def on_receipt(self, received: int, in_flight: int, sent_ms: float, now_ms: float) -> None:
        """The byte at `received` left at `sent_ms`, when `in_flight` bytes were on their way."""
        self.received, self._receipt_ms = received, now_ms
        round_trip_ms = max(now_ms - sent_ms, 0.01)
        self._shortest_ms = min(self._shortest_ms, round_trip_ms)
        growth = (1.25 * self._shortest_ms + _QUEUE_MS) / round_trip_ms
        size = min(int(in_flight * min(growth, _GROWTH_MAX)) + self._bytes_min, _BYTES_MAX)
        # A sender that had little to send has learnt nothing against a large window.
        self.size = max(size, self.size) if growth >= 1 else size
        if growth > 1 / 3 or size > 2 * self._bytes_min:
            self._unsqueezed_ms = now_ms
        elif now_ms - self._unsqueezed_ms > _SQUEEZED_MS:
            self._shortest_ms = round_trip_ms
