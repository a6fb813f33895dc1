"""One directory of files on a disk that promises only what a sync promises.

When the power goes, each page, file length and file name that was changed since its last sync
keeps either its old state or its new one, whatever became of the others. A sync that fails
leaves its pages readable but marked clean, as Linux does: no later sync writes them.
"""

import errno
from dataclasses import dataclass, field
from random import Random

from kvstore_cluster.records import RecentProgress

_PAGE_BYTES = 32  # Tiny, so that even short writes tear.


class PowerCut(Exception):
    """Raised in place of the operation at which `Disk.fuse` ran out."""


@dataclass(slots=True)
class _File:
    data: bytearray = field(default_factory=bytearray)
    synced: bytes = b""
    dirty: set[int] = field(default_factory=set)  # Where the pages that a sync would write begin.
    skipped: set[int] = field(default_factory=set)  # Those that a failed sync gave up on.

    def sync(self) -> None:
        synced = bytearray(self.data)
        for start in self.skipped - self.dirty:
            end = min(start + _PAGE_BYTES, len(synced))
            synced[start:end] = self.synced[start:end].ljust(end - start, b"\0")
        self.synced = bytes(synced)
        self.skipped -= self.dirty
        self.dirty.clear()

    def remains(self, random: Random) -> bytes:
        if self.data == self.synced:
            return self.synced
        old, new = len(self.synced), len(self.data)
        size = random.choice([old, new, random.randint(min(old, new), max(old, new))])
        remains = bytearray(self.synced[:size].ljust(size, b"\0"))
        landed = random.choice([0, 0.5, 0.9, 1])
        for start in range(0, min(size, new), _PAGE_BYTES):
            if random.random() < landed:
                end = min(start + _PAGE_BYTES, size, new)
                remains[start:end] = self.data[start:end]
        return bytes(remains)


class Disk:
    def __init__(self, contents: dict[str, bytes] | None = None) -> None:
        self.failing = False  # Whether syncs of data fail.
        self._restore(contents or {})

    def names(self) -> list[str]:
        return list(self._files)

    def size(self, name: str) -> int:
        return len(self._files[name].data)

    def read(self, name: str, offset: int, size: int) -> bytes:
        return bytes(self._files[name].data[offset : offset + size])

    def write(self, name: str, offset: int, data: bytes) -> None:
        self._burn_fuse()
        file = self._files.setdefault(name, _File())
        file.data += bytes(max(0, offset - len(file.data)))
        file.data[offset : offset + len(data)] = data
        file.dirty.update(range(offset - offset % _PAGE_BYTES, offset + len(data), _PAGE_BYTES))

    def truncate(self, name: str, size: int) -> None:
        self._burn_fuse()
        file = self._files[name]
        file.data = file.data[:size].ljust(size, b"\0")

    def delete(self, name: str) -> None:
        self._burn_fuse()
        del self._files[name]

    def sync(self, name: str) -> None:
        self._burn_fuse()
        file = self._files[name]
        if self.failing:
            file.skipped |= file.dirty
            file.dirty.clear()
            raise OSError(errno.EIO, "the sync failed")
        file.sync()

    def sync_names(self) -> None:
        self._burn_fuse()
        self._synced_files = dict(self._files)

    def synced(self) -> dict[str, bytes]:
        """What is sure to outlast a power cut."""
        return {name: file.synced for name, file in self._synced_files.items()}

    def lose_power(self, random: Random) -> None:
        contents = {}
        for name in self._synced_files | self._files:
            if file := random.choice([self._synced_files, self._files]).get(name):
                contents[name] = file.remains(random)
        self._restore(contents)

    def _restore(self, contents: dict[str, bytes]) -> None:
        self._files = {name: _File(bytearray(data), data) for name, data in contents.items()}
        self._synced_files = dict(self._files)
        self.fuse: int | None = None  # How many more changes and syncs succeed.

    def _burn_fuse(self) -> None:
        if self.fuse == 0:
            raise PowerCut
        if self.fuse:
            self.fuse -= 1


class SimulatedProgressFile:
    """A small file that is overwritten in place, and synced without holding up anything."""

    def __init__(self, progress: RecentProgress | None = None) -> None:
        self._written = self.synced = progress

    def read(self) -> RecentProgress | None:
        return self._written

    def write(self, progress: RecentProgress, sync: bool) -> None:
        self._written = progress
        if sync:
            self.synced = progress

    def lose_power(self, random: Random) -> None:
        if self._written is not self.synced:
            torn = None
            self._written = self.synced = random.choice([self._written, self.synced, torn])
