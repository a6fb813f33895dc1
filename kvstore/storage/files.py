"""The few file operations that the log needs, so that the simulator can stand in for them."""

import fcntl
import os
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
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._open: dict[str, int] = {}

    def names(self) -> list[str]:
        return os.listdir(self._directory)

    def size(self, name: str) -> int:
        return os.fstat(self._fd(name)).st_size

    def read(self, name: str, offset: int, size: int) -> bytes:
        return os.pread(self._fd(name), size, offset)

    def write(self, name: str, offset: int, data: bytes) -> None:
        fd = self._fd(name)
        written = os.pwrite(fd, data, offset)
        while written < len(data):
            written += os.pwrite(fd, data[written:], offset + written)

    def truncate(self, name: str, size: int) -> None:
        os.ftruncate(self._fd(name), size)

    def delete(self, name: str) -> None:
        os.close(self._fd(name))
        del self._open[name]
        os.unlink(self._directory / name)

    def sync(self, name: str) -> None:
        sync_data(self._fd(name))

    def sync_names(self) -> None:
        sync_path(self._directory)

    def _fd(self, name: str) -> int:
        if name not in self._open:
            self._open[name] = os.open(self._directory / name, os.O_RDWR | os.O_CREAT, 0o600)
        return self._open[name]


def sync_data(fd: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS a plain sync stops at the drive's cache.
        fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(fd)


def sync_path(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
