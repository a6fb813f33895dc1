"""The shape of each reply. Replies are encoded from these, and so is the OpenAPI document.

A field that is `UNSET` is left out. A name that is not UTF-8 comes in its `_base64` field.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from kvstore.api.errors import ConditionFailed, KVError, error_classes

# The client has errors of its own, which no node sends.
ERRORS = [known for known in error_classes() if known.__module__ == KVError.__module__]
_CODES = list(dict.fromkeys(known.code for known in ERRORS))

encode = msgspec.json.Encoder().encode


class Problem(Struct, kw_only=True):
    """An error reply has a code that programs can rely on, and a message for people.

        {"error": {"code": "unavailable", "message": "...", "retryable": true}}

    The request was not applied, unless the code is `internal`, `outcome_unknown` or
    `reply_forgotten`.

    A 400 with `"incomplete": true` means that the request did not arrive whole. A 429 or 504 with
    `"large": true` is due to the size of the request or its reply, and a smaller one may succeed.
    """

    code: Annotated[str, Meta(extra_json_schema={"enum": _CODES})]
    message: str
    retryable: bool
    failed: list[int] | UnsetType = UNSET
    key: str | UnsetType = UNSET
    lost_to: str | UnsetType | None = UNSET
    oldest_revision: int | UnsetType = UNSET
    revision: int | UnsetType = UNSET
    retry_after: float | UnsetType = UNSET
    large: bool | UnsetType = UNSET
    incomplete: bool | UnsetType = UNSET


class Error(Struct):
    error: Problem
    failed: list[int] | UnsetType = UNSET  # Where a transaction with an `else` has it.

    @classmethod
    def of(cls, error: KVError) -> "Error":
        details = error.details
        problem = Problem(
            code=error.code, message=error.message, retryable=error.retryable, **details
        )
        return cls(problem, error.failed if isinstance(error, ConditionFailed) else UNSET)


class Key(Struct, kw_only=True, gc=False):
    key: str | UnsetType = UNSET
    key_base64: bytes | UnsetType = UNSET


class Value(Key, kw_only=True):
    value: Raw | UnsetType = UNSET
    value_base64: bytes | UnsetType = UNSET
    type: Literal["text", "json", "bytes"] | UnsetType = UNSET


class Entry(Value, kw_only=True):
    """A key with its value. A value of the type `bytes` is in `value_base64`.

    `revision` and `created` are the revisions of its last change and of its creation. `version`
    counts its writes since then. `timestamp` is the hybrid clock at its last change, such as
    `2027-01-01T12:00:00.250Z-0001`, and timestamps sort as text.

    With `keys_only`, it has no value, type or timestamp. With `delimiter`, it has `bytes`.
    """

    revision: int
    created: int
    version: int
    timestamp: str | UnsetType = UNSET
    lease: str | UnsetType = UNSET
    expires: float | UnsetType = UNSET
    bytes: int | UnsetType = UNSET


class PutEvent(Entry, kw_only=True, tag_field="event", tag="put"):
    by: str | UnsetType = UNSET
    previous: Entry | UnsetType | None = UNSET


class DeleteEvent(Key, kw_only=True, tag_field="event", tag="delete"):
    revision: int
    timestamp: str
    by: str | UnsetType = UNSET
    expired: bool | UnsetType = UNSET
    previous: Entry | UnsetType | None = UNSET


Event = PutEvent | DeleteEvent


class Revision(Struct, gc=False):
    revision: int


class Deleted(Struct, gc=False):
    deleted: int
    revision: int


class Sum(Struct, gc=False):
    value: int
    revision: int


class Prefix(Struct, kw_only=True, gc=False):
    prefix: str | UnsetType = UNSET
    prefix_base64: bytes | UnsetType = UNSET


class Folder(Prefix, kw_only=True):
    """The keys under a prefix, at any depth. `bytes` counts them and their values."""

    count: int
    bytes: int


class Page(Revision):
    """It has `count`, or else `entries` and `cursor`.

    With `delimiter` it has `folders` too, and the first page has the whole prefix's `total`.
    """

    entries: list[Entry] | UnsetType = UNSET
    cursor: str | UnsetType | None = UNSET
    count: int | UnsetType = UNSET
    folders: list[Folder] | UnsetType = UNSET
    total: Folder | UnsetType = UNSET


class Names(Struct):
    """The keys that match, and how many were `examined` for this page."""

    keys: list[Key]
    examined: int
    cursor: str | None


class Result(Key, kw_only=True):
    """Of one operation, which decides the fields. In a batch it has `revision` or `error` too."""

    entry: Entry | UnsetType | None = UNSET
    entries: list[Entry] | UnsetType = UNSET
    more: bool | UnsetType = UNSET
    count: int | UnsetType = UNSET
    deleted: int | UnsetType = UNSET
    value: int | UnsetType = UNSET
    error: Problem | UnsetType = UNSET
    ok: bool | UnsetType = UNSET
    failed: list[int] | UnsetType = UNSET
    results: list["Result"] | UnsetType = UNSET
    revision: int | UnsetType = UNSET


class Results(Struct):
    results: list[Result]


class TxnResults(Struct, kw_only=True):
    ok: bool
    failed: list[int] | UnsetType = UNSET
    results: list[Result]
    revision: int


class StepResults(Struct, kw_only=True):
    """A begin gives `id`. A commit gives `committed` and `revision`."""

    id: str | UnsetType = UNSET
    committed: bool | UnsetType = UNSET
    revision: int | UnsetType = UNSET
    results: list[Result]
    appended: list[str | Key] | UnsetType = UNSET


class Ending(Struct):
    aborted: bool
    committed: bool


class Span(Key, kw_only=True):
    start: str | UnsetType = UNSET
    start_base64: bytes | UnsetType = UNSET
    end: str | UnsetType = UNSET
    end_base64: bytes | UnsetType = UNSET


class Hold(Span, kw_only=True):
    lock: Annotated[str, Meta(extra_json_schema={"enum": ["passable", "shared", "exclusive"]})]


class Wait(Span, kw_only=True):
    transaction: str | None


class OpenTransaction(Struct):
    id: str
    mode: Annotated[str, Meta(extra_json_schema={"enum": ["optimistic", "2pl", "timestamp"]})]
    age: float
    committing: bool
    holds: list[Hold]
    waits_for: list[Wait]
    by: str | UnsetType = UNSET
    token_id: str | UnsetType = UNSET


class WaitingWrite(Struct):
    """A write outside any interactive transaction, which waits for the locks of one."""

    age: float
    waits_for: list[Wait]
    by: str | UnsetType = UNSET
    token_id: str | UnsetType = UNSET


class OpenTransactions(Struct):
    open: int
    transactions: list[OpenTransaction]
    waiting_writes: list[WaitingWrite] | UnsetType = UNSET  # It needs feature level 2.


class WatchLine(Struct, kw_only=True):
    """One line of the stream. One with `error` is the last."""

    revision: int | UnsetType = UNSET
    initial: bool | UnsetType = UNSET
    events: list[Event] | UnsetType = UNSET
    error: Problem | UnsetType = UNSET


class History(Struct):
    versions: list[Event]
    cursor: str | None
    complete: bool


class Changes(Struct):
    changes: list[Event]
    cursor: str | None
    complete: bool


class Lease(Struct):
    id: str
    ttl: float
    remaining: float


class EndedLease(Lease):
    revision: int


class OwnedLease(Lease, kw_only=True):
    by: str | UnsetType = UNSET
    token_id: str | UnsetType = UNSET
    keys: list[Key] | UnsetType = UNSET


class LeasePage(Struct):
    leases: list[OwnedLease]
    cursor: str | None


class Granted(Struct):
    fence: int
    lease: str


class Claim(Granted):
    shared: bool
    holder: str
    by: str | UnsetType = UNSET
    token_id: str | UnsetType = UNSET


class Claims(Struct):
    holders: list[Claim]
    waiters: list[Claim]
    more: bool | UnsetType = UNSET


class HeldLock(Claim, kw_only=True):
    """With the claim of its oldest holder. `holders` and `waiters` come with `claims=true`."""

    name: str | UnsetType = UNSET
    name_base64: bytes | UnsetType = UNSET
    holding: int
    waiting: int
    holders: list[Claim] | UnsetType = UNSET
    waiters: list[Claim] | UnsetType = UNSET


class LockPage(Struct):
    locks: list[HeldLock]
    cursor: str | None


class Released(Struct):
    released: bool


class Job(Struct, kw_only=True, gc=False):
    value: Raw | UnsetType = UNSET
    value_base64: bytes | UnsetType = UNSET
    type: Literal["text", "json", "bytes"] | UnsetType = UNSET
    attempt: int
    receipt: str


class Jobs(Struct):
    jobs: list[Job]


class QueueDepth(Struct):
    """`dead` counts the jobs of the queue whose name is this one's with `/dead` added."""

    name: str
    ready: int
    delayed: int
    taken: int
    dead: int


class QueuePage(Struct):
    queues: list[QueueDepth]
    cursor: str | None


class SessionEntry(Value, kw_only=True):
    timestamp: str
    expires: float | UnsetType = UNSET
    conflicts: int | UnsetType = UNSET


class SessionVersions(Struct):
    versions: list[SessionEntry]


class SessionPage(Struct):
    entries: list[SessionEntry]
    cursor: str | None


class Copies(Struct, gc=False):
    copies: int


class Member(Struct):
    id: int
    peer: str | None
    voting: bool
    read_only: bool


class Members(Struct):
    members: list[Member]


class Health(Struct):
    healthy: bool


class Permit(Prefix, kw_only=True):
    access: Literal["read", "write"]


class AccessToken(Struct, kw_only=True):
    """Only the reply that made it has the `token` itself, unless its request gave a `hash`."""

    token: str | UnsetType = UNSET
    id: str
    name: str
    admin: bool
    grants: list[Permit]
    compact: bool
    max_rate: float | None
    created: float
    expires: float | None


class Tokens(Struct):
    tokens: list[AccessToken]


class Identity(Struct):
    """`token` is null while access control is off."""

    token: AccessToken | None


class Revoked(Struct):
    revoked: bool
    unconfirmed: list[int]


class Quota(Prefix, kw_only=True):
    max_bytes: int
    used_bytes: int


class Quotas(Struct):
    quotas: list[Quota]


class BusyKey(Key, kw_only=True):
    """Per second. A range counts under its start, and a lock or a queue under its name."""

    reads: float
    writes: float


class BusyToken(Struct):
    """Per second. While access control is off, there is one, with no id."""

    id: str | None
    name: str | None
    operations: float
    refused: float


class ContendedKey(Key, kw_only=True):
    count: int


class AwaitedKey(ContendedKey, kw_only=True):
    """`waited` is the seconds of all the waits that have ended."""

    waited: float


class Top(Struct):
    """Each list has the largest first. The members in `missing` did not answer."""

    seconds: int
    nodes: list[int]
    missing: list[int]
    keys: list[BusyKey]
    tokens: list[BusyToken]
    waits: list[AwaitedKey]
    conflicts: list[ContendedKey]


class NodeLoad(Struct):
    id: int
    requests: int


class TrafficSecond(Struct):
    """The requests that were answered in one second, but not those of monitors or the dashboard.

    A 429 or a 5xx has failed. `median` and `p99` are the seconds that requests took.
    """

    time: int
    requests: int
    failed: int
    median: float | None
    p99: float | None
    nodes: list[NodeLoad]


class ClusterEvent(Struct):
    """`event` is `started`, `primary`, `no_primary`, `added`, `removed`, `unreachable`,
    `reachable`, `disk_full` or `disk_has_room`. `time` is when a node in `seen_by` first saw it."""

    time: float
    event: str
    node: int | None
    epoch: int | None
    seen_by: list[int]


class Activity(Struct):
    """Each list has the oldest first. It lacks what the members in `missing` saw, as they did not
    answer, and what a node saw before it last started."""

    nodes: list[int]
    missing: list[int]
    traffic: list[TrafficSecond]
    events: list[ClusterEvent]
