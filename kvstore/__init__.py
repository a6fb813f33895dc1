"""A replicated, transactional key-value store behind plain HTTP.

The clients are imported on first use, because servers and the command line import this package too.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from kvstore.api.errors import (
    BehindToken,
    ConditionFailed,
    Conflict,
    Deadlock,
    DiskFull,
    Forbidden,
    ForeignToken,
    HistoryTrimmed,
    IdempotencyMismatch,
    InvalidRequest,
    KeyNotFound,
    KVError,
    LeaseNotFound,
    LockBusy,
    MistimedWrite,
    NeedsUpgrade,
    NoSuchRoute,
    NotANumber,
    OutcomeUnknown,
    Overloaded,
    QuotaExceeded,
    RateLimited,
    ReplyForgotten,
    TooLarge,
    TransactionLost,
    Unauthenticated,
    Unavailable,
)
from kvstore.api.version import __version__ as __version__
from kvstore.client.errors import (
    DefinitionMismatch,
    IndexNotReady,
    LockLost,
    UniqueViolation,
    UnseenVersions,
    WrongType,
)

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "AsyncTransaction",
    "AsyncWatch",
    "BehindToken",
    "Change",
    "Client",
    "Condition",
    "ConditionFailed",
    "Conflict",
    "Deadlock",
    "DefinitionMismatch",
    "DiskFull",
    "Entry",
    "Folder",
    "Forbidden",
    "ForeignToken",
    "Held",
    "HistoryTrimmed",
    "IdempotencyMismatch",
    "IndexNotReady",
    "InvalidRequest",
    "Job",
    "KVError",
    "KeyNotFound",
    "Lease",
    "LeaseNotFound",
    "LockBusy",
    "LockLost",
    "Mirror",
    "MistimedWrite",
    "NeedsUpgrade",
    "NoSuchRoute",
    "NotANumber",
    "Operation",
    "OutcomeUnknown",
    "Overloaded",
    "Page",
    "QueueDepth",
    "QuotaExceeded",
    "RateLimited",
    "ReplyForgotten",
    "Revocation",
    "Session",
    "Table",
    "TooLarge",
    "Transaction",
    "TransactionLost",
    "TxnResult",
    "Unauthenticated",
    "Unavailable",
    "UniqueViolation",
    "UnseenVersions",
    "Update",
    "Version",
    "Watch",
    "WrongType",
    "latest",
    "pack_key",
    "unpack_key",
]

_HOMES = {
    "AsyncClient": "asynchronous",
    "AsyncSession": "asynchronous",
    "AsyncTransaction": "asynchronous",
    "AsyncWatch": "asynchronous",
    "Change": "results",
    "Client": "blocking",
    "Condition": "forms",
    "Entry": "results",
    "Folder": "results",
    "Held": "handles",
    "Job": "core.queues",
    "Lease": "handles",
    "Mirror": "mirror",
    "Operation": "forms",
    "Page": "results",
    "QueueDepth": "core.queues",
    "Revocation": "results",
    "Session": "blocking",
    "Table": "table",
    "Transaction": "blocking",
    "TxnResult": "results",
    "Update": "results",
    "Version": "results",
    "Watch": "blocking",
    "latest": "core.sessions",
    "pack_key": "tuple_keys",
    "unpack_key": "tuple_keys",
}

if TYPE_CHECKING:
    from kvstore.client.asynchronous import AsyncClient, AsyncSession, AsyncTransaction, AsyncWatch
    from kvstore.client.blocking import Client, Session, Transaction, Watch
    from kvstore.client.core.queues import Job, QueueDepth
    from kvstore.client.core.sessions import latest
    from kvstore.client.forms import Condition, Operation
    from kvstore.client.handles import Held, Lease
    from kvstore.client.mirror import Mirror
    from kvstore.client.results import (
        Change,
        Entry,
        Folder,
        Page,
        Revocation,
        TxnResult,
        Update,
        Version,
    )
    from kvstore.client.table import Table
    from kvstore.client.tuple_keys import pack_key, unpack_key
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'kvstore' has no attribute {name!r}")
        return getattr(import_module(f"kvstore.client.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
