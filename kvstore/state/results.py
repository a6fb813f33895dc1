"""What commands and reads come to. Each front end encodes these in its own way.

They are stored with idempotency keys and sent between nodes, as arrays. So the tags and the order
of fields are part of the format: add a field only at the end, with a default.
"""

from typing import Any

from msgspec import Struct

from kvstore.api.errors import KVError, error_class
from kvstore.api.operations import Range
from kvstore.state.access import AccessToken
from kvstore.state.keys import Record


class _Result(Struct, array_like=True, gc=False):
    pass


class Done(_Result, tag=1):
    """Of an operation, such as a put, that has nothing more to tell."""


class Failed(_Result, tag=2):
    code: str
    message: str
    details: dict[str, Any]

    @classmethod
    def of(cls, error: KVError) -> "Failed":
        return cls(error.code, error.message, error.details)

    def error(self) -> KVError:
        return error_class(self.code)(self.message, **self.details)


class Got(_Result, tag=3):
    record: Record | None


class Listed(_Result, tag=4):
    records: list[Record]
    more: bool
    keys_only: bool  # Then the records have no values.


class Counted(_Result, tag=5):
    count: int


class Scanned(_Result, tag=6):
    records: list[Record]
    count: int
    more: bool


class Deleted(_Result, tag=7):
    count: int


class Added(_Result, tag=8):
    value: int


class Appended(_Result, tag=9):
    key: bytes


class Branch(_Result, tag=10):
    """The branch of a one-shot transaction that ran. It is `then` unless conditions `failed`."""

    results: list["Result"]
    failed: list[int] = []
    as_commit: bool = False


class BatchDone(_Result, tag=11):
    outcomes: list["Outcome"]


class LeaseTime(_Result, tag=12):
    id: int
    ttl_ms: int
    remaining_ms: int


class LeaseEnded(_Result, tag=13):
    id: int
    ttl_ms: int


class Claimed(_Result, tag=14):
    fence: int
    lease: int
    give_up_ms: int = 0  # In log time, while it waits in the lock's queue. 0 once it is granted.


class Released(_Result, tag=15):
    was_held: bool


class TokenCreated(_Result, tag=16):
    token: AccessToken


class TokenRevoked(_Result, tag=17):
    existed: bool


class StepDone(_Result, tag=18):
    """Of a step of an interactive transaction. The first names the transaction."""

    results: list["Result"]
    transaction: str = ""


class Committed(_Result, tag=19):
    results: list["Result"]
    appended: list[bytes] = []  # The keys that the appends of its earlier steps were given.


class Ended(_Result, tag=20):
    """The answer to an abort, which may have come too late."""

    committed: bool


class TransactionInfo(Struct, array_like=True):
    id: str
    mode: str
    age_ms: float
    committing: bool
    holds: list[tuple[bytes | Range, str]]  # Each with the kind of lock.
    waits_for: list[tuple[bytes | Range, str | None]]  # Each with its holder, if a transaction.
    owner: tuple[int, str] = (0, "")  # The id and the name of its token.


class WaitingWrite(Struct, array_like=True):
    age_ms: float
    waits_for: list[tuple[bytes | Range, str | None]]
    owner: tuple[int, str]


class TransactionList(_Result, tag=21):
    open: int
    oldest: list[TransactionInfo]
    waiting_writes: list[WaitingWrite] = []


class Verbatim(_Result, tag=22):
    """A success in release 0.2.0's form, for the REST front end to pass on as it is."""

    body: bytes


class Delivery(Struct, array_like=True, gc=False):
    """A job that was taken. Its value is left in the history, so that this stays small."""

    job: int
    receipt: int
    attempt: int


class Taken(_Result, tag=24):
    jobs: list[Delivery]


class EarlierWrites(Struct, array_like=True):
    """Where to find what a transaction wrote before the step that committed it."""

    after_serial: int
    stored: int  # That many records follow in the history.
    overwritten: list[Record]  # Those that the last step replaced, so the history lacks them.
    appends: int


class Receipt(_Result, tag=23):
    """Stored in place of a large result, which `kvstore.state.repeats` rebuilds from it."""

    fallback: Failed  # The answer if that cannot be done.
    digest: int
    before: int  # The revision that the command began at.
    hlc: int
    held: bytes  # A bit for each fence that it names.
    failures: list[tuple[Failed, bytes]]  # Of a batch. Each has a bit for each operation.
    earlier: EarlierWrites | None = None  # Of a commit.


Result = (
    Done | Failed | Got | Listed | Counted | Scanned | Deleted | Added | Appended | Branch
    | BatchDone | LeaseTime | LeaseEnded | Claimed | Released | TokenCreated | TokenRevoked
    | StepDone | Committed | Ended | TransactionList | Verbatim | Receipt | Taken
)  # fmt: skip

DONE = Done()
NOTHING_TAKEN = Taken([])  # It is never stored, so the same take may try again.


class Outcome(Struct, array_like=True, gc=False):
    result: Result
    revision: int  # The state that it reflects.
    replayed: bool = False  # It is the stored outcome of an earlier attempt.

    @classmethod
    def of_error(cls, error: KVError, revision: int) -> "Outcome":
        return cls(Failed.of(error), revision)

    @property
    def succeeded(self) -> bool:
        return type(self.result) is not Failed
