"""Errors that a client raises by itself. Those that nodes send are in `kvstore.api.errors`."""

from typing import Any

from kvstore.api.errors import KVError


class LockLost(KVError):
    """A lock or a lease ended, or may have, before its block did."""

    code = "lock_lost"


class UnseenVersions(KVError):
    """A session write would have discarded versions that the program was not shown.

    Nothing was changed. Give a `merge`, which may be `kvstore.latest`, or read `versions` first.
    """

    code = "unseen_versions"


class WrongType(KVError):
    """A value does not fit the `type` that it was read as. The message names the field."""

    code = "wrong_type"

    @property
    def key(self) -> str | Any:
        return self.details["key"]


class UniqueViolation(KVError):
    """Two rows of a table would have the same values in a unique index. Nothing was written."""

    code = "unique_violation"

    @property
    def index(self) -> str:
        return str(self.details["index"])


class DefinitionMismatch(KVError):
    """A table is stored with another key or other indexes than the program declares."""

    code = "definition_mismatch"


class IndexNotReady(KVError):
    """An index cannot be read until `Table.migrate` has built it."""

    code = "index_not_ready"
