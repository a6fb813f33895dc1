"""Say which revisions a node has that the cluster lost, after their histories have forked.

A fork happens only if a disk was rolled back and no node that was up could know. A majority then
lacks committed entries, and writes others in their place, perhaps with the same indexes and epoch
numbers. So logs are compared by the random ids of their epochs (see `EpochStart`).

The history that has a primary with a majority goes on. A node on the other side holds the only copy
of acknowledged writes, so its log must not be overwritten: it stops with `Forked`.
"""

from kvstore_cluster.records import EpochStart

_EpochStarts = tuple[EpochStart, ...]


class Forked(Exception):
    """This node has committed entries that the cluster lacks, and can never get back."""

    def __init__(
        self, primary: int, ours: _EpochStarts, theirs: _EpochStarts, has_tail: bool
    ) -> None:
        """`has_tail` is whether the log goes on beyond what is known to be committed."""
        super().__init__(f"this node has commits that the cluster under node {primary} lacks")
        self._has_tail = has_tail
        self._last_shared = _last_shared_revision(ours, theirs)

    def lost(self, revision: int) -> str:
        """Say what the cluster lacks, given the revision that this node has applied."""
        shared = self._last_shared
        if shared is None:
            lost = f"some revisions up to {revision}"
        elif shared + 1 < revision:
            lost = f"revisions {shared + 1} to {revision}"
        elif shared + 1 == revision:
            lost = f"revision {revision}"
        elif self._has_tail:
            return f"writes after revision {shared} that may have been acknowledged"
        else:
            return f"entries after revision {revision} that changed no key"
        return f"{lost} and perhaps later ones" if self._has_tail else lost


def _last_shared_revision(ours: _EpochStarts, theirs: _EpochStarts) -> int | None:
    """The revision before the first epoch that only one of the histories has. None if unknown."""
    if not (shared := set(ours) & set(theirs)):
        # Only the last epochs are kept, so the fork may be older than all of these.
        begin_together = ours and theirs and ours[0].index == theirs[0].index
        return ours[0].revision if begin_together else None
    last_shared = max(start.index for start in shared)
    later = [start for start in (*ours, *theirs) if start.index > last_shared]
    return min(later, key=lambda start: start.index).revision if later else None
