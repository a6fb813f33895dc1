"""Give the archiver its real place, threads and clock."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from kvstore.backup.archive.archiver import Archiver
from kvstore.backup.archive.settings import ArchiveSettings
from kvstore.backup.checkpoint import Checkpoint
from kvstore.backup.encryption import encrypt
from kvstore.backup.place import Directory, Place
from kvstore.node.node import Node
from kvstore.server.backups import Backups
from kvstore.server.disk.disk import Disk
from kvstore.server.saving import on_own_thread
from kvstore.server.settings import Settings

log = logging.getLogger("kvstore")

T = TypeVar("T")

_FINISH_S = 2  # How long a node that is stopping waits for its last entries to be archived.


class SparingDirectory(Directory):
    """It never fills the node's own disk, where it lies if a shared one is not mounted."""

    def __init__(self, path: Path, data: Path, has_spare_room: Callable[[], bool]) -> None:
        super().__init__(path)
        self._data = data
        self._has_spare_room = has_spare_room

    def create(self, name: str, pieces: Iterable[bytes]) -> None:
        """The line that records a gap is always written, since pruning waits for that."""
        super().create(name, pieces if "/starts/" in name else self._while_there_is_room(pieces))

    def _while_there_is_room(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        is_on_own_disk = self.path.stat().st_dev == self._data.stat().st_dev
        for piece in pieces:
            if is_on_own_disk and not self._has_spare_room():
                raise OSError(f"{self} is on the same disk as --data, which is short of room")
            yield piece


class Archiving:
    def __init__(self, node: Node, backups: Backups, disk: Disk, settings: Settings) -> None:
        assert settings.archive_place
        rules = ArchiveSettings(
            settings.backup_every_ms, settings.archive_keep_ms, backups.are_encrypted
        )
        self.archiver = Archiver(node, self, rules)
        self._place: Place = settings.archive_place
        if isinstance(self._place, Directory):
            path = self._place.path
            self._place = SparingDirectory(path, settings.data, lambda: disk.has_spare_room)
        self._recipients = settings.recipients
        self._backups = backups
        self._disk = disk

    async def finish(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_FINISH_S):
                while self.archiver.has_unwritten and not self.archiver.progress.errors:
                    await asyncio.sleep(0.02)

    @property
    def has_spare_room(self) -> bool:
        return self._disk.has_spare_room

    async def sleep(self, duration_ms: float) -> None:
        await asyncio.sleep(duration_ms / 1000)

    async def call(self, work: Callable[[Place], T]) -> T:
        return await on_own_thread(lambda: work(self._place))

    async def save_backup(self, name_for: Callable[[Checkpoint], str]) -> None:
        await self._backups.save(self._place, name_for)

    def encrypt(self, pieces: Iterable[bytes]) -> Iterable[bytes]:
        return encrypt(pieces, self._recipients)

    def note(self, line: str) -> None:
        log.info(line)

    def warn(self, line: str) -> None:
        log.warning(line)
