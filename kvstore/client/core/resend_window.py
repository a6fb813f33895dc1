"""Stop resending a write while the cluster is still sure to remember its idempotency key.

A key is remembered for ten minutes from when it is applied, which is after the first copy was sent.
A later copy may take a minute to arrive, wait a minute at its node, and wait five more for a
transaction's lock, after which it is dropped. That leaves three minutes in which to send it.
"""

from time import monotonic, time

WINDOW_S = 180


class ResendWindow:
    """It opens when it is made."""

    __slots__ = ("_monotonic_s", "_wall_s")

    def __init__(self) -> None:
        self._monotonic_s, self._wall_s = monotonic(), time()

    def is_open(self) -> bool:
        # The monotonic clock stands still while a machine sleeps, and the wall clock may go back.
        return max(monotonic() - self._monotonic_s, time() - self._wall_s) < WINDOW_S
