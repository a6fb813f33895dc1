"""Requests, once validated: what is sequenced, logged and evaluated.

These are stored as arrays, so the tags and the order of fields are part of the disk format. Add a
field only at the end, with a default.
"""

from collections.abc import Iterator
from enum import Enum, IntEnum

from msgspec import Struct

from kvstore.api.limits import KEY_BYTES_MAX

# The end of a range that has no end. It sorts after every key of every table, and is longer than
# any bound that a request can give. `kvstore.api.range_ends` says how it is written.
END = b"\xff" * (2 * KEY_BYTES_MAX)

DEAD_SUFFIX = b"/dead"  # Added to the name of a queue, it names the queue of its dead letters.


class ValueType(IntEnum):
    TEXT = 0
    JSON = 1
    BYTES = 2


class _Stored(Struct, array_like=True, omit_defaults=True, gc=False, tag_field="op"):
    pass


class Range(Struct, array_like=True, frozen=True, gc=False):
    """The keys from `start` up to, but not including, `end`."""

    start: bytes
    end: bytes

    @classmethod
    def of_prefix(cls, prefix: bytes) -> "Range":
        stem = prefix.rstrip(b"\xff")
        return cls(prefix, stem[:-1] + bytes([stem[-1] + 1]) if stem else END)

    def beyond(self, key: bytes, reverse: bool) -> "Range":
        """What is left of this range when a scan has passed `key`."""
        return Range(self.start, key) if reverse else Range(key + b"\0", self.end)


class KeyCondition(_Stored, tag=1):
    key: bytes
    exists: bool | None = None
    revision: int | None = None
    equals: tuple[bytes, ValueType] | None = None
    at_least: int | None = None
    at_most: int | None = None


class RangeCondition(_Stored, tag=2):
    range: Range
    unchanged_since: int | None = None
    count_at_most: int | None = None


class FenceCondition(_Stored, tag=3):
    lock: bytes
    fence: int


class Field(IntEnum):
    VERSION = 0
    CREATED = 1
    REVISION = 2
    VALUE = 3
    LEASE = 4


class Relation(IntEnum):
    EQUAL = 0
    GREATER = 1
    LESS = 2
    NOT_EQUAL = 3


class Compare(_Stored, tag=4):
    """Holds for every key of `span`, as it was before the request wrote anything.

    If there is no key, each number is 0, and nothing holds of the value.
    """

    span: bytes | Range
    field: Field
    relation: Relation
    operand: int | bytes


class RevisionIn(_Stored, tag=5):
    """Holds if the key's revision, or 0 if it is absent, is one of these. Needs feature level 2."""

    key: bytes
    revisions: list[int]
    negated: bool = False


Condition = KeyCondition | RangeCondition | FenceCondition | Compare | RevisionIn


class Expiry(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """What ends a key. With `keep`, one that already exists keeps what it has instead."""

    ttl_ms: int = 0
    lease: int = 0
    keep: bool = False


class Get(_Stored, tag=1):
    key: bytes
    revision: int | None = None
    for_update: bool = False


class List(_Stored, tag=2):
    range: Range
    limit: int
    reverse: bool = False
    keys_only: bool = False
    count_only: bool = False
    revision: int | None = None
    for_update: bool = False


class Put(_Stored, tag=3):
    key: bytes
    value: bytes
    type: ValueType
    expiry: Expiry | None = None


class Delete(_Stored, tag=4):
    key: bytes


class DeleteRange(_Stored, tag=5):
    range: Range


class Add(_Stored, tag=6):
    key: bytes
    by: int
    ttl_ms: int = 0  # Only if it creates the key.


class Append(_Stored, tag=7):
    prefix: bytes
    value: bytes
    type: ValueType
    expiry: Expiry | None = None


class Txn(_Stored, tag=8):
    conditions: list[Condition]
    then: list["Operation"]
    otherwise: list["Operation"] | None = None
    as_commit: bool = False  # It came as an interactive one of a single step, and answers like it.


class Refused(_Stored, tag=9):
    """Holds the place of a malformed operation in a batch, whose others still run."""

    code: str
    message: str


class Scan(_Stored, tag=30):
    """Count the keys of `span`, and read the first `limit` of them, or all, as plain bytes."""

    span: bytes | Range
    limit: int | None = None
    reverse: bool = False
    keys_only: bool = False
    revision: int | None = None
    paged: bool = False  # Stop reading, and counting, when a page's bytes are reached.


class Touch(_Stored, tag=31):
    """Write again the value that a key has, with a new expiry."""

    key: bytes
    expiry: Expiry | None = None


class Enqueue(_Stored, tag=40):
    queue: bytes
    value: bytes
    type: ValueType
    attempts_max: int
    delay_ms: int = 0


class _OnTakenJob(_Stored):
    queue: bytes
    job: int
    receipt: int


class Ack(_OnTakenJob, tag=41):
    pass


class Retry(_OnTakenJob, tag=42):
    delay_ms: int = 0


class Extend(_OnTakenJob, tag=43):
    visibility_ms: int


JobOperation = Enqueue | Ack | Retry | Extend  # These need feature level 2.
Operation = (
    Get | List | Put | Delete | DeleteRange | Add | Append | Txn | Refused | Scan | Touch
    | JobOperation
)  # fmt: skip


class Batch(_Stored, tag=10):
    operations: list[Operation]


class Joined(Batch, tag=17):
    """A batch of several callers' calls, none of which may hold up or fail another.

    On its way to the log, `Refused` takes the place of each operation that would. Two copies may
    differ in that, so `fingerprint` names the request: it is that of the plain batch's command.
    """

    fingerprint: int


class Grant(_Stored, tag=11):
    ttl_ms: int
    id: int = 0  # Or 0, to have one chosen.


class Renew(_Stored, tag=12):
    lease: int


class Revoke(_Stored, tag=13):
    lease: int


class Acquire(_Stored, tag=14):
    name: bytes
    lease: int  # Or 0, to have one made with `ttl_ms`.
    ttl_ms: int = 0
    wait_ms: int = 0
    shared: bool = False
    holder: str = ""
    marked: bool = False  # The key `mark_of(name, lease)` shows the claim.


class Release(_Stored, tag=15):
    name: bytes
    fence: int
    lease: int = 0  # In place of a fence: this lease's claim, and its mark in any case.


class Withdraw(_Stored, tag=16):
    """Take a waiter whose client has gone out of a lock's queue."""

    name: bytes
    fence: int
    give_up_ms: int


class Take(_Stored, tag=44):
    queue: bytes
    visibility_ms: int
    limit: int = 1


class GiveBack(_Stored, tag=45):
    """Put back the jobs of a take whose client has gone."""

    queue: bytes
    receipts: list[tuple[int, int]]  # Each is a job and its receipt.


class Permit(Struct, array_like=True, frozen=True, gc=False):
    """To read, or else to write, what begins with a prefix."""

    prefix: bytes
    write: bool


class Privilege(Enum):
    """A grant that concerns no prefix. It needs feature level 2."""

    COMPACT = "compact"


# In operations a second on each node. It needs feature level 2. It goes among a token's permits,
# because a field of its own would change how every token is written.
MaxRate = float


class CreateToken(_Stored, tag=20):
    hash: bytes
    name: str
    admin: bool
    permits: list[Permit | Privilege | MaxRate]
    ttl_ms: int = 0


class RevokeToken(_Stored, tag=21):
    id: int


class SeedToken(_Stored, tag=22):
    """Make the admin token that a node's setting names, unless that was ever done."""

    hash: bytes


TokenChange = CreateToken | RevokeToken | SeedToken
LeaseOrLockAction = Grant | Renew | Revoke | Acquire | Release | Withdraw


class Compact(_Stored, tag=32):
    """Hide the history before a revision from `Scan`, and so from etcd's API."""

    revision: int


class SetQuota(_Stored, tag=50):
    """It needs feature level 2."""

    prefix: bytes
    bytes_max: int | None  # None removes the quota.


Action = (
    Operation | Batch | Joined | LeaseOrLockAction | TokenChange | Compact | Take | GiveBack
    | SetQuota
)  # fmt: skip


class Command(_Stored, tag=1):
    """One request. Its `conditions` come from `If-Match` and the like."""

    action: Action
    idempotency_key: bytes = b""
    conditions: tuple[Condition, ...] = ()


def mark_of(lock: bytes, lease: int) -> bytes:
    return b"%s/%x" % (lock, lease)


def leaves(action: Action) -> Iterator[Action]:
    """Every plain operation that `action` might run, on either branch."""
    if isinstance(action, Txn):
        parts = [*action.then, *(action.otherwise or ())]
    elif isinstance(action, Batch):
        parts = action.operations
    else:
        yield action
        return
    for part in parts:
        yield from leaves(part)


_READS = {Get, List, Scan, Refused}


def may_write(action: Action) -> bool:
    if type(action) is Txn:
        return any(map(may_write, action.then)) or any(map(may_write, action.otherwise or ()))
    if isinstance(action, Batch):
        return any(map(may_write, action.operations))
    return type(action) not in _READS


def may_grow(action: Action) -> bool:
    return any(isinstance(leaf, Put | Add | Append | Touch | Enqueue) for leaf in leaves(action))
