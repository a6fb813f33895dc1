"""The dicts that `txn` and `batch` take, for type checkers. The clients do not load this file."""

from collections.abc import Iterable
from typing import Any, Literal, Required, TypedDict

from msgspec import Raw

from kvstore.client.core.encoding import Duration, Key, LeaseRef


class _Range(TypedDict, total=False):
    prefix: Key
    start: Key
    end: Key


class _Value(TypedDict, total=False):
    value: Required[Any]
    type: Literal["text", "json", "bytes"]
    ttl: Duration | None
    lease: LeaseRef | None
    keep_ttl: bool


class Condition(_Range, total=False):
    """What `txn` tests: a key, a range or a lock."""

    key: Key
    exists: bool
    revision: int
    equals: Any
    at_least: int
    at_most: int
    unchanged_since: int
    count_at_most: int
    lock: Key
    fence: int


class Get(TypedDict, total=False):
    op: Required[Literal["get"]]
    key: Required[Key]
    revision: int | None


class List(_Range, total=False):
    op: Required[Literal["list"]]
    limit: int
    cursor: str | None
    reverse: bool
    keys_only: bool
    count_only: bool
    revision: int | None


class Put(_Value):
    op: Literal["put"]
    key: Key


class Touch(TypedDict):
    op: Literal["touch"]
    key: Key
    ttl: Duration | None


class Delete(_Range, total=False):
    op: Required[Literal["delete"]]
    key: Key
    all: bool


class Add(TypedDict, total=False):
    op: Required[Literal["add"]]
    key: Required[Key]
    by: Required[int]
    ttl: Duration | None


class Append(_Value):
    op: Literal["append"]
    prefix: Key


class Enqueue(TypedDict, total=False):
    op: Required[Literal["enqueue"]]
    queue: Required[str]
    value: Required[Any]
    type: Literal["text", "json", "bytes"]
    delay: Duration
    max_attempts: int


class _OnTakenJob(TypedDict):
    queue: str
    receipt: str


class Ack(_OnTakenJob):
    op: Literal["ack"]


class Retry(_OnTakenJob, total=False):
    op: Required[Literal["retry"]]
    delay: Duration


class Extend(_OnTakenJob, total=False):
    op: Required[Literal["extend"]]
    visibility: Duration


Txn = TypedDict(
    "Txn",
    {
        "op": Required[Literal["txn"]],
        "if": Iterable[Condition | Raw],
        "then": Iterable["Operation"],
        "else": Iterable["Operation"] | None,
    },
    total=False,
)

Operation = (
    Get | List | Put | Touch | Delete | Add | Append | Txn | Enqueue | Ack | Retry | Extend | Raw
)
