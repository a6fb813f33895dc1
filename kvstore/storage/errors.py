class StorageError(Exception):
    """The node cannot go on with this data directory. The message says why."""


class Damaged(StorageError):
    """Stored bytes are not the ones that were written."""
