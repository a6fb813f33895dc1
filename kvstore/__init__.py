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
    NoSuchRoute,
    NotANumber,
    OutcomeUnknown,
    Overloaded,
    TooLarge,
    TransactionLost,
    Unavailable,
)

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "AsyncTransaction",
    "BehindToken",
    "Client",
    "ConditionFailed",
    "Conflict",
    "Deadlock",
    "DiskFull",
    "Entry",
    "Forbidden",
    "ForeignToken",
    "HistoryTrimmed",
    "IdempotencyMismatch",
    "InvalidRequest",
    "KVError",
    "KeyNotFound",
    "NoSuchRoute",
    "NotANumber",
    "OutcomeUnknown",
    "Overloaded",
    "TooLarge",
    "Transaction",
    "TransactionLost",
    "TxnResult",
    "Unavailable",
]

_HOMES = {
    "AsyncClient": "asynchronous",
    "AsyncTransaction": "asynchronous",
    "Client": "blocking",
    "Entry": "results",
    "Transaction": "blocking",
    "TxnResult": "results",
}

if TYPE_CHECKING:
    from kvstore.client.asynchronous import AsyncClient, AsyncTransaction
    from kvstore.client.blocking import Client, Transaction
    from kvstore.client.results import Entry, TxnResult
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'kvstore' has no attribute {name!r}")
        return getattr(import_module(f"kvstore.client.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
