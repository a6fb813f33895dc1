"""Tell when two nodes have committed different histories, and which of them must give way.

That happens only if a disk went back and no node that was up could know. A majority then lacks
committed entries, and writes others in their place, perhaps with the same indexes and epochs. So
each primary's stretch of the log, its epoch_id, has a random id, and logs are compared by those.

The history that has a primary with a majority goes on. A node on the other one cannot be mended by
its log, and its files hold the only copy of acknowledged writes, so it stops with `Forked`.
"""

from kvstore_cluster.records import EpochStart


class Forked(Exception):
    """This node has committed entries that the cluster lacks, and can never get back."""

    def __init__(
        self,
        primary: int,
        ours: tuple[EpochStart, ...],
        theirs: tuple[EpochStart, ...],
        has_tail: bool,
    ) -> None:
        """`has_tail` is whether the log goes on beyond what is known to be committed."""
        self._has_tail = has_tail
        super().__init__(f"this node has commits that the cluster under node {primary} lacks")
        self._last_shared = _last_shared_revision(ours, theirs)

    def lost(self, revision: int) -> str:
        """Say what the cluster lacks, given the revision that this node has applied."""
        return self._surely_lost(revision) + (" and perhaps later ones" if self._has_tail else "")

    def _surely_lost(self, revision: int) -> str:
        if self._last_shared is None:
            return f"some revisions up to {revision}"
        if self._last_shared >= revision:
            return f"entries after revision {revision} that changed no key"
        if self._last_shared + 1 == revision:
            return f"revision {revision}"
        return f"revisions {self._last_shared + 1} to {revision}"


def _last_shared_revision(
    ours: tuple[EpochStart, ...], theirs: tuple[EpochStart, ...]
) -> int | None:
    """The histories part where either begins a epoch_id that the other lacks. None if unknown."""
    if not (shared := set(ours) & set(theirs)):
        # Only the last epoch_starts are kept, so they may have parted before those.
        begin_together = ours and theirs and ours[0].index == theirs[0].index
        return ours[0].revision if begin_together else None
    last_shared = max(epoch_id.index for epoch_id in shared)
    later = [epoch_id for epoch_id in (*ours, *theirs) if epoch_id.index > last_shared]
    return min(later, key=lambda epoch_id: epoch_id.index).revision if later else None
