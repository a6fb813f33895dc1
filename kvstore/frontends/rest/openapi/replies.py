"""The shapes of replies. Handlers build plain dicts, for speed, and tests hold those to these."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta

from kvstore.api.errors import KVError, error_classes

# The client has errors of its own, which no node sends.
ERRORS = [known for known in error_classes() if known.__module__ == KVError.__module__]


class Problem(TypedDict):
    code: Annotated[str, Meta(extra_json_schema={"enum": [known.code for known in ERRORS]})]
    message: str
    retryable: bool
    failed: NotRequired[list[int]]
    key: NotRequired[str]
    lost_to: NotRequired[str | None]
    oldest_revision: NotRequired[int]
    large: NotRequired[bool]
    incomplete: NotRequired[bool]


class Error(TypedDict):
    error: Problem
    failed: NotRequired[list[int]]


class _Key(TypedDict, total=False):
    key: str
    key_base64: bytes


class _Value(_Key, total=False):
    value: Any
    value_base64: bytes
    type: Literal["text", "json", "bytes"]
    timestamp: str
    expires: float


class Entry(_Value):
    """With `keys_only`, it has no value, type or timestamp."""

    revision: int
    created: int
    version: int
    lease: NotRequired[str]


class Event(_Value):
    """A put has the fields of an entry."""

    event: Literal["put", "delete"]
    revision: int
    created: NotRequired[int]
    version: NotRequired[int]
    lease: NotRequired[str]
    expired: NotRequired[bool]
    previous: NotRequired[Entry | None]


class Revision(TypedDict):
    revision: int


class Deleted(Revision):
    deleted: int


class Sum(Revision):
    value: int


class Page(Revision, total=False):
    """It has `count`, or else `entries` and `cursor`."""

    entries: list[Entry]
    cursor: str | None
    count: int


class Result(_Key, total=False):
    """Of one operation, which decides the fields. In a batch it has `revision` or `error` too."""

    entry: Entry | None
    entries: list[Entry]
    more: bool
    count: int
    deleted: int
    value: int
    ok: bool
    failed: list[int]
    results: list["Result"]
    revision: int
    error: Problem


class Results(TypedDict):
    results: list[Result]


class TxnResults(Results, Revision):
    ok: bool
    failed: NotRequired[list[int]]


class StepResults(Results, total=False):
    """A begin gives `id`. A commit gives `committed` and `revision`."""

    id: str
    committed: bool
    revision: int
    appended: list[Any]


class Ending(TypedDict):
    aborted: bool
    committed: bool


class _Span(_Key, total=False):
    start: str
    start_base64: bytes
    end: str
    end_base64: bytes


class Hold(_Span):
    lock: Literal["passable", "shared", "exclusive"]


class Wait(_Span):
    transaction: str | None


class OpenTransaction(TypedDict):
    id: str
    mode: Literal["optimistic", "2pl", "timestamp"]
    age: float
    committing: bool
    holds: list[Hold]
    waits_for: list[Wait]


class OpenTransactions(TypedDict):
    open: int
    transactions: list[OpenTransaction]


class WatchLine(TypedDict, total=False):
    """One line of the stream. One with `error` is the last."""

    revision: int
    initial: bool
    events: list[Event]
    error: Problem


class History(TypedDict):
    versions: list[Event]
    cursor: str | None
    complete: bool


class Lease(TypedDict):
    id: str
    ttl: float
    remaining: float


class EndedLease(Lease, Revision):
    pass


class LeasePage(TypedDict):
    leases: list[Lease]
    cursor: str | None


class Granted(TypedDict):
    fence: int
    lease: str


class Claim(Granted):
    shared: bool
    holder: str


class Claims(TypedDict):
    holders: list[Claim]
    waiters: list[Claim]


class HeldLock(Claim):
    """With the claim of its oldest holder."""

    name: NotRequired[str]
    name_base64: NotRequired[bytes]
    holding: int
    waiting: int


class LockPage(TypedDict):
    locks: list[HeldLock]
    cursor: str | None


class Released(TypedDict):
    released: bool


class SessionEntry(_Value, total=False):
    conflicts: int


class SessionVersions(TypedDict):
    versions: list[SessionEntry]


class SessionPage(TypedDict):
    entries: list[SessionEntry]
    cursor: str | None


class Copies(TypedDict):
    copies: int


class Member(TypedDict):
    id: int
    peer: str | None
    voting: bool
    read_only: bool


class Members(TypedDict):
    members: list[Member]


class MemberStatus(Member):
    url: str | None
    version: str | None
    reachable: bool
    lag: int | None
    clock_offset: float | None
    clock_uncertainty: float | None


class Status(Revision):
    id: int
    role: Literal["primary", "replica", "electing", "joining"]
    primary: int | None
    epoch: int
    oldest_revision: int
    cluster: str | None
    feature_level: int
    can_lose: int
    members: list[MemberStatus]


class Time(TypedDict):
    hlc: str
    now: float
    earliest: float | None
    latest: float | None
    offset: float
    source: Literal["berkeley", "ntp", "unset"]


class Health(TypedDict):
    healthy: bool


class Permit(TypedDict):
    prefix: NotRequired[str]
    prefix_base64: NotRequired[bytes]
    access: Literal["read", "write"]


class AccessToken(TypedDict):
    id: str
    name: str
    admin: bool
    grants: list[Permit]
    created: float
    expires: float | None


class MadeToken(AccessToken):
    """It has the `token` itself unless the request gave a `hash`."""

    token: NotRequired[str]


class Tokens(TypedDict):
    tokens: list[AccessToken]


class Revoked(TypedDict):
    revoked: bool
    unconfirmed: list[int]
