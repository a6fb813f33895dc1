"""`--backup-dir`: take a backup into a directory on a schedule, and keep the newest few."""

import asyncio
import logging
import math
import time
from functools import partial
from pathlib import Path

from kvstore.api.errors import KVError
from kvstore.backup.place import Directory, remove_abandoned
from kvstore.server.backups import Backups
from kvstore.server.saving import on_own_thread
from kvstore.server.settings import Settings

log = logging.getLogger("kvstore")

_RETRY_S = 60
_NAME, _NAMES = "kvstore-%Y%m%dT%H%M%SZ.backup", "kvstore-????????T??????Z.backup"


class ScheduledBackups:
    def __init__(self, backups: Backups, settings: Settings) -> None:
        assert settings.backup_dir
        self.newest_s = 0.0  # When the last one was written; 0 if none was.
        self._backups = backups
        self._directory = settings.backup_dir
        self._every_s = settings.backup_every_ms / 1000
        self._keep = settings.backup_keep

    async def run(self) -> None:
        """Take one whenever the newest in the directory is old enough, so restarts skip none."""
        every_s = self._every_s
        while True:
            try:
                age_s = await on_own_thread(self._age_of_newest_s)
                self.newest_s = max(time.time() - age_s, 0)
                await asyncio.sleep(min(max(every_s - age_s, 0), every_s))
                log.info("wrote the backup %s", await self._take())
                await asyncio.sleep(min(every_s, 1))
            except (OSError, KVError) as error:
                log.warning("the scheduled backup failed: %s", error)
                await asyncio.sleep(min(every_s, _RETRY_S))

    async def _take(self) -> Path:
        name = time.strftime(_NAME, time.gmtime()) + ".age" * self._backups.are_encrypted
        await self._backups.save(Directory(self._directory), lambda _: name)
        await on_own_thread(partial(self._prune, newest := self._directory / name))
        return newest

    def _files(self) -> set[Path]:
        return {*self._directory.glob(_NAMES), *self._directory.glob(f"{_NAMES}.age")}

    def _age_of_newest_s(self) -> float:
        return min((time.time() - it.stat().st_mtime for it in self._files()), default=math.inf)

    def _prune(self, newest: Path) -> None:
        for path in sorted(self._files() - {newest}, reverse=True)[self._keep - 1 :]:
            path.unlink(missing_ok=True)
        remove_abandoned(self._directory, f"{_NAMES}*")
