"""Notice when this node's state has parted from everyone else's.

Each node folds what it applies into a rolling digest and sends it with its heartbeats. Digests are
compared at equal indexes. One that differs from a majority is wrong, and must not be served.
"""

from collections import deque

from kvstore_cluster.context import Context

_REMEMBERED = 16_384  # Entries. A peer that lags by more is compared once it has caught up.


class Diverged(Exception):
    pass


class Digests:
    def __init__(self, context: Context, index: int, digest: int) -> None:
        self._context = context
        self._to_compare: dict[int, tuple[int, int]] = {}
        self._dissenters: set[int] = set()
        self.restart(index, digest)

    @property
    def latest(self) -> int:
        return self._recent[-1]

    def restart(self, index: int, digest: int) -> None:
        self._index = index
        self._recent = deque([digest], _REMEMBERED)

    def record(self, digest: int) -> None:
        self._index += 1
        self._recent.append(digest)

    def on_peer_digest(self, voter: int, index: int, digest: int) -> None:
        # A digest from ahead of us is kept until we get there. Always taking the newest would
        # never compare with a peer that stays a little ahead.
        index, digest = self._to_compare.setdefault(voter, (index, digest))
        age = self._index - index
        if age < 0:
            return
        del self._to_compare[voter]
        if age >= len(self._recent):
            return
        if self._recent[-1 - age] == digest:
            self._dissenters.discard(voter)
            return
        self._dissenters.add(voter)
        self._dissenters &= self._context.log.membership.disks.keys()
        if len(self._dissenters) >= self._context.log.membership.majority:
            raise Diverged(
                f"this node's data differs from that of nodes {sorted(self._dissenters)} "
                f"at entry {index}"
            )
