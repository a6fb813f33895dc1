"""The file `PROGRESS`, which holds what a node has learned since it last wrote to its log.

It is overwritten in place, and synced on another thread, so no write to the log waits for it. The
log has an older copy of all that is in it. So a failure to write it is ignored, and a torn or
missing file reads as None.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from kvstore.storage.files import sync_data, sync_path
from kvstore.storage.metadata_files import encode_metadata, read_metadata
from kvstore_cluster.records import RecentProgress

PROGRESS = "PROGRESS"


class ProgressFile:
    def __init__(self, directory: Path) -> None:
        self._path = directory / PROGRESS
        self._thread = ThreadPoolExecutor(1, "progress")
        self._is_name_synced = False

    def read(self) -> RecentProgress | None:
        return read_metadata(self._path, RecentProgress)

    def write(self, progress: RecentProgress, sync: bool) -> None:
        with suppress(OSError):
            fd = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.pwrite(fd, encode_metadata(progress), 0)
            finally:
                os.close(fd)
        if sync:
            self._thread.submit(self._sync)

    def _sync(self) -> None:
        with suppress(OSError):
            # A sync of the data alone does not commit the journal that the log's files share.
            with self._path.open("rb") as file:
                sync_data(file.fileno())
            if not self._is_name_synced:
                sync_path(self._path.parent)
                self._is_name_synced = True
