class StorageError(Exception):
    """The node cannot go on with this data directory. The message says why."""


class Damaged(StorageError):
    """Stored bytes are not the ones that were written."""


class Suspect(StorageError):
    """Stored bytes have changed, but perhaps only unused ones. A start-up finds out."""


class Full(StorageError):
    """There was no room for a write. It has changed nothing, and may be tried again."""
