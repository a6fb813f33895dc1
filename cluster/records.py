"""What a node writes to its log.

These are stored as arrays, so the tags and the order of fields are part of the disk format. Add a
field only at the end, with a default.
"""

from msgspec import Struct

from cluster import levels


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


class Batch(Struct, array_like=True, gc=False):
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


class Position(Struct, array_like=True, frozen=True, tag=1):
    """All that the protocols need to know of the entries up to one. It stands in for them."""

    index: int = 0
    epoch: int = 0
    hlc: int = 0
    time_ms: int = 0
    membership: Membership = Membership(0, {})


class Entry(Struct, array_like=True, gc=False, tag=2):
    """One step of the total order. Writing an entry discards any at or after its index."""

    index: int
    epoch: int
    hlc: int
    time_ms: int  # Log time: how long primaries have counted, whatever the wall clocks did.
    batches: list[Batch]
    membership: Membership | None = None
    size: int = 64  # Roughly, in bytes. Every step asks, so it is counted once.


class Standing(Struct, array_like=True, frozen=True, tag=3):
    """Who a node is and what it has promised."""

    node: int
    disk: int
    cluster: int = 0  # 0 until it has founded or adopted one.
    epoch: int = 0
    promised: int | None = None
    wall_lag_ms: int = 0  # How far this machine's clock was last seen behind the cluster's.


Record = Position | Entry | Standing
