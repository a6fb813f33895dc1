class StorageError(Exception):
    """The node cannot go on with this data directory. The message says why."""


class Damaged(StorageError):
    """Stored bytes are not the ones that were written."""


class Suspect(StorageError):
    """Stored bytes have changed, but perhaps only unused ones. The audit at start-up finds out."""


class MapFull(StorageError):
    """LMDB's map was too small for a commit. It has grown, and the commit may be sent again."""


class Full(StorageError):
    """The disk had no space for a write. It has changed nothing, and may be tried again."""
