"""Decide which write ids this node takes, and when the ids of removed versions may be forgotten.

A node takes an id only within a window around its clock. Time alone cannot free an id, though: a
node may take a copy in good time, and then be cut off for days. So each node multicasts a
`Promise` to take no more ids up to some time. It follows every copy that the node has taken or
relayed, so whoever has applied all the members' promises has also applied every such copy.

Invariant: an id is forgotten only when no further copy of its write can arrive. Clocks decide
only when promises are made, and a node keeps its promise whatever its clock does later.
A disk that is newer than the promises takes no id until it has learned the cluster's time.
Not provided: any forgetting while a member is away. The ids wait on disk until it returns or is
removed.
"""

from kvstore.sessions.state import Promise, SessionState
from kvstore_cluster.member import Member

_PROMISES_PER_WINDOW = 10


class WriteIdWindow:
    def __init__(self, member: Member, window_ms: int) -> None:
        self._member = member
        self._window_ms = window_ms
        self._promised_ms = 0  # The latest time in any promise that this node knows of.
        self._made: Promise | None = None  # This process's last. It may not be applied yet.

    @property
    def now_ms(self) -> int:
        """The middle of the window: this node's clock, unless promises show that it is slow."""
        return max(int(self._member.context.clock_ms), self._promised_ms + self._window_ms)

    def takes(self, id_ms: int) -> bool:
        return -self._window_ms < id_ms - self.now_ms <= self._window_ms

    def learn(self, state: SessionState) -> None:
        for promise in state.saved.promises.values():
            self._promised_ms = max(self._promised_ms, promise.until_ms)

    def forgettable_ms(self, state: SessionState) -> int:
        """Every member has promised to take no id up to this time."""
        if not (slots := self._member.causal.slots()):
            return 0
        promises = map(state.saved.promises.get, slots)
        return min(each.until_ms if each and each.slots == slots else 0 for each in promises)

    def next_promise(self, state: SessionState) -> Promise | None:
        """The promise that our tombstones or our peers wait for, if it is yet to be made."""
        causal = self._member.causal
        if not (slots := causal.slots()) or causal.slot is None:
            return None
        expired_ms = self._member.discipline.surely_past_ms() - self._window_ms
        expired_ms -= expired_ms % (self._window_ms // _PROMISES_PER_WINDOW)
        if expired_ms > self._promised_ms and state.has_tombstones(self._promised_ms, expired_ms):
            self._promised_ms = expired_ms
        promise = Promise(self._promised_ms, slots)
        if not promise.until_ms or promise in (self._made, state.saved.promises.get(causal.slot)):
            return None
        self._made = promise
        return promise
