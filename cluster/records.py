"""What a node writes to its log.

These are stored as arrays, so the tags and the order of fields are part of the disk format. Add a
field only at the end, with a default.
"""

from enum import IntEnum

from msgspec import Struct

from kvstore_cluster import levels


class Membership(Struct, array_like=True, frozen=True):
    """Who belongs, and who votes. A voter is a node id *and* a disk id, so a wiped node is none."""

    index: int  # The entry that set it.
    disks: dict[int, int]  # The voters.
    addresses: dict[int, str] = {}  # Every member. The protocols only carry where it is.
    read_only: list[int] = []  # Members that are never to vote.
    level: int = levels.FIRST  # The feature level, which every member can follow.
    members_index: int = 0  # If entry `index` only raised the level: the one that set the members.

    @property
    def majority(self) -> int:
        return len(self.disks) // 2 + 1


class CommandBatch(Struct, array_like=True, gc=False):
    """Commands from one run of one node. `(origin, boot, number)` names a command for ever."""

    origin: int
    boot: int
    epoch: int  # The only epoch in which these commands may take effect.
    heard_ms: int  # The log time that the origin last heard.
    oldest: int  # The origin no longer waits for any lower number.
    numbers: list[int]
    payloads: list[bytes]

    @property
    def size(self) -> int:
        return sum(map(len, self.payloads))


class EpochStart(Struct, array_like=True, frozen=True):
    """Where a primary's entries begin. A rollback can repeat an epoch's number, but not its id."""

    index: int  # Of its first entry.
    id: int  # Random.
    revision: int = 0  # The application's, before that entry. Known once the entry is applied.


EPOCH_STARTS_MAX = 256  # An older fork can be detected only by the numbers of its epochs.


def with_epoch_start(
    epoch_starts: tuple[EpochStart, ...], start: EpochStart
) -> tuple[EpochStart, ...]:
    return (*epoch_starts, start)[-EPOCH_STARTS_MAX:]


def epoch_id_at(epoch_starts: tuple[EpochStart, ...], index: int) -> int:
    """The id of the epoch in which an entry was written, or 0 if that is not known."""
    for start in reversed(epoch_starts):
        if start.index <= index:
            return start.id
    return 0


class Watermark(Struct, array_like=True, frozen=True):
    """How far a disk had got, in one run of its node. See `watermarks`."""

    disk: int
    starts: int  # How many runs the disk has had, with this one.
    run: int  # A random id.
    position: tuple[int, int]  # The epoch, and the index of the last entry if it is of that epoch.


class RecentProgress(Struct, array_like=True, frozen=True):
    """Newer values of `HardState.peers` and `HardState.commit`, which are saved outside the log."""

    disk: int
    peers: dict[int, Watermark]
    commit: int
    epoch_id: int  # Of the entry at `commit`.


class Rollback(IntEnum):
    """Whether a disk is known to be an old copy, and has yet to take a new id. See `suspension`."""

    NONE = 0
    FOUND = 1
    WRITTEN_SINCE = 2  # It has also taken new entries since it was put back.


class Position(Struct, array_like=True, frozen=True, tag=1):
    """All that the protocols need to know of the entries up to one. It stands in for them."""

    index: int = 0
    epoch: int = 0
    hlc: int = 0
    time_ms: int = 0
    membership: Membership = Membership(0, {})
    epoch_starts: tuple[EpochStart, ...] = ()


class Entry(Struct, array_like=True, gc=False, tag=2):
    """One step of the total order. Writing an entry discards any at or after its index."""

    index: int
    epoch: int
    hlc: int
    time_ms: int  # Log time: how long primaries have counted, whatever the wall clocks did.
    batches: list[CommandBatch]
    membership: Membership | None = None
    size: int = 64  # Roughly, in bytes. Every step asks, so it is counted once.
    commit: int = 0  # The primary's commit index when it wrote this, so that a restart knows it.
    epoch_id: int = 0  # Only in the first entry of an epoch. See `EpochStart`.


class HardState(Struct, array_like=True, frozen=True, tag=3):
    """Who a node is and what it has promised."""

    node: int
    disk: int
    cluster: int = 0  # 0 until it has founded or adopted one.
    epoch: int = 0
    promised: int | None = None
    wall_lag_ms: int = 0  # How far this machine's clock was last seen behind the cluster's.
    runs: tuple[Watermark, ...] = ()  # Where its last runs ended, and where the newest began.
    peers: dict[int, Watermark] = {}  # By voter: the last that it announced.
    commit: int = 0  # The entries up to here are known to be committed.
    rollback: Rollback = Rollback.NONE


Record = Position | Entry | HardState
