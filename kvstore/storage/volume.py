"""A keyspace's storage, as the node sees it; and when to flush to it.

A node has two volumes, each a log and a snapshot: one for the ordered keys, and one for sessions.
"""

from typing import Protocol

from kvstore.storage.files import Files
from kvstore.storage.settings import StorageSettings
from kvstore.storage.tables import Changes, Snapshot, Tables
from kvstore.storage.wal import Write
from kvstore_cluster.context import Context
from kvstore_cluster.records import RecentProgress


class ProgressStore(Protocol):
    """See `progress_file`."""

    def read(self) -> RecentProgress | None: ...

    def write(self, progress: RecentProgress, sync: bool) -> None:
        """Overwrite the last one. With `sync`, also start making it durable."""


class Volume(Protocol):
    """What the node asks of a disk. The real one is `kvstore.server.disk.volume.DiskVolume`."""

    @property
    def files(self) -> Files: ...

    @property
    def snapshot(self) -> Snapshot: ...

    @property
    def progress_file(self) -> ProgressStore: ...

    def sync(self, write: Write) -> bool:
        """Run a write. Return True if it is done, or else call `on_synced` when it is."""

    def flush(self, changes: Changes) -> None:
        """Commit changes to the snapshot, atomically and durably; then call `on_flushed`."""

    def fetch_state(self, node: int) -> None:
        """Start a state transfer from that node, unless one is running. It ends in `install`."""


class VolumeOwner(Protocol):
    """What a volume reports back to: the apply loop of its keyspace."""

    @property
    def flusher(self) -> "Flusher": ...

    def on_synced(self) -> None: ...

    def on_flushed(self, snapshot: Snapshot) -> None: ...

    def cut_log(self, keep_bytes: int) -> list[str]:
        """Keep only that much of the log that nobody needs. Returns the segments to delete."""

    def would_advance(self, snapshot: Snapshot) -> bool: ...

    def install(self, snapshot: Snapshot) -> None:
        """Switch to a snapshot that is durable. No flush may be in flight."""


class OverlayState(Protocol):
    tables: Tables
    fresh_bytes: int

    def freeze(self) -> Changes: ...


class Flusher:
    """Flushes an overlay when it is full or old. Apply waits if it grows to twice its limit."""

    def __init__(
        self, volume: Volume, context: Context, settings: StorageSettings, index: int
    ) -> None:
        self._volume = volume
        self._context = context
        self._settings = settings
        self.index = index  # Of the last log record in the newest overlay that was frozen.
        self.progress_ms: float | None = None  # When the running flush last progressed, if any.
        self.held = False  # No applies or flushes, while a new snapshot is being put in place.
        self.blocked = False  # Whether apply waits for the flush in flight.
        self._last_index = 0  # `index` before the flush in flight.
        self._due_ms = 0.0

    def can_apply(self, state: OverlayState, index: int, may_flush: bool = True) -> bool:
        """Whether the overlay has space for another log record. If it is full, start a flush.

        Call this between log records, with the index of the last one applied.
        """
        settings = self._settings
        fullness = max(
            state.tables.fresh_rows / settings.flush_rows, state.fresh_bytes / settings.flush_bytes
        )
        if fullness >= 1 and may_flush and self.flush(state, index):
            fullness = 0  # The flush has taken the overlay, and a new one has begun.
        self.blocked = fullness >= 2
        return not self.blocked

    @property
    def is_due(self) -> bool:
        return self._context.now_ms >= self._due_ms

    def has_flushed(self, index: int) -> bool:
        """Whether the snapshot holds the records up to `index`. If not, make a flush due."""
        if self.index < index:
            self._due_ms = 0
            return False
        return self.progress_ms is None or self._last_index >= index

    def on_progress(self) -> None:
        """Keeps a long flush from being taken for a stalled disk. Any thread may call this."""
        self.progress_ms = self._context.awake_ms

    def flush(self, state: OverlayState, index: int) -> bool:
        """Returns False if the last flush is still in flight."""
        if self.progress_ms is not None:
            return False
        self._due_ms = self._context.now_ms + self._settings.flush_ms
        if index > self.index or state.tables.fresh_rows:
            self._last_index = self.index
            self.index, self.progress_ms = index, self._context.awake_ms
            self._volume.flush(state.freeze())
        return True
