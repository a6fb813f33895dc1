"""Free space on the disk, and a ballast file that holds some back for when there is none.

Writes that add data are refused well before the disk is full, but anything else on the machine can
still fill it. The ballast is released then, so that deletes and elections can be written.
"""

import os
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

_BALLAST_BYTES = 32 << 20
_FULL_BYTES = 1 << 20


def is_full(path: Path) -> bool:
    return shutil.disk_usage(path).free < _FULL_BYTES


class DiskSpace:
    """Any thread may call it."""

    def __init__(self, path: Path, reserve_bytes: int) -> None:
        self.path = path
        self._reserve_bytes = reserve_bytes
        self._ballast: IO[bytes] | None = None  # Unlinked, so it goes when the process ends.
        self._lock = threading.Lock()

    def check(self) -> bool:
        """Whether more than the reserve is free. If so, this also allocates the ballast."""
        with self._lock:
            free = shutil.disk_usage(self.path).free + _BALLAST_BYTES * bool(self._ballast)
            if free > self._reserve_bytes and not self._ballast and hasattr(os, "posix_fallocate"):
                with suppress(OSError):  # Not every file system can.
                    self._ballast = tempfile.TemporaryFile(dir=self.path)  # noqa: SIM115
                    os.posix_fallocate(self._ballast.fileno(), 0, _BALLAST_BYTES)
            return free > self._reserve_bytes

    def has_room_for(self, size_bytes: int) -> bool:
        """Whether that much more can be written without taking any of the reserve."""
        return shutil.disk_usage(self.path).free - size_bytes > self._reserve_bytes

    def release_ballast(self) -> None:
        with self._lock:
            if self._ballast:
                self._ballast.close()
            self._ballast = None
