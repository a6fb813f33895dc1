"""The few file operations that the log needs, so that the simulator can stand in for them."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Protocol


class Files(Protocol):
    """One directory. Nothing is durable until the matching sync has returned."""

    def names(self) -> list[str]: ...
    def size(self, name: str) -> int: ...
    def read(self, name: str, offset: int, size: int) -> bytes: ...
    def write(self, name: str, offset: int, data: bytes) -> None: ...
    def truncate(self, name: str, size: int) -> None: ...
    def delete(self, name: str) -> None: ...
    def sync(self, name: str) -> None: ...
    def sync_names(self) -> None: ...


class RealFiles:
    def __init__(self, directory: Path, allocate_bytes: int = 0) -> None:
        """A file is grown to `allocate_bytes` of zeros at once, so that syncs need not change its
        size. That makes them a third quicker."""
        self._directory = directory
        self._allocate_bytes = allocate_bytes if hasattr(os, "posix_fallocate") else 0
        self._allocated: str | None = None
        # Only the file that is being written stays open, so a long log takes no more descriptors.
        self._open_name: str | None = None
        self._open_fd = -1

    def names(self) -> list[str]:
        return os.listdir(self._directory)

    def size(self, name: str) -> int:
        return os.fstat(self._fd(name)).st_size

    def read(self, name: str, offset: int, size: int) -> bytes:
        """Another thread may be writing. A file that is gone reads as empty."""
        try:
            with open(self._directory / name, "rb", buffering=0) as file:
                return os.pread(file.fileno(), size, offset)
        except FileNotFoundError:
            return b""

    def write(self, name: str, offset: int, data: bytes) -> None:
        fd = self._fd(name)
        if name != self._allocated and self._allocate_bytes:
            self._allocated = name
            with suppress(OSError):  # Not every file system can.
                os.posix_fallocate(fd, 0, self._allocate_bytes)
        written = os.pwrite(fd, data, offset)
        while written < len(data):
            written += os.pwrite(fd, data[written:], offset + written)

    def truncate(self, name: str, size: int) -> None:
        os.ftruncate(self._fd(name), size)
        self._allocated = None

    def delete(self, name: str) -> None:
        if name == self._open_name:
            self._close_file()
        (self._directory / name).unlink(missing_ok=True)

    def sync(self, name: str) -> None:
        sync_data(self._fd(name))

    def sync_names(self) -> None:
        sync_path(self._directory)

    def close(self) -> None:
        self._close_file()

    def _close_file(self) -> None:
        if self._open_name is not None:
            self._open_name = None
            os.close(self._open_fd)

    def _fd(self, name: str) -> int:
        if name != self._open_name:
            self._close_file()
            self._open_fd = os.open(self._directory / name, os.O_RDWR | os.O_CREAT, 0o600)
            self._open_name = name
        return self._open_fd


def _sync_fully(fd: int) -> None:
    fcntl.fcntl(fd, getattr(fcntl, "F_FULLFSYNC"))  # noqa: B009


# On macOS a plain sync stops at the drive's cache.
sync_data = _sync_fully if hasattr(fcntl, "F_FULLFSYNC") else os.fdatasync


def sync_path(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
