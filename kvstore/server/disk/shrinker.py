"""Decide when a node gives disk space back: by shrinking a state, and by cutting an idle log.

Members shrink one at a time, so that only one is slowed. Each says in its heartbeats when it wants
to or does, and only those in touch count, so one that is down keeps nobody waiting. Nothing but
speed depends on this: members that cannot hear each other may shrink at once.

A second writer process makes the copy between flushes, and each flush goes to both files, so no
snapshot is held open. The switch is one rename, once the tables' sums are equal and nothing reads
the old file.

The promise is that a quiet node takes under twice its live data plus 64 MiB. That counts both
states, both logs and the 32 MiB held for a full disk. It leaves out the files that were set aside,
a backup or transfer in progress, and the log that is kept for a member that is down or for the
archive.
"""

import asyncio
import logging
import time

from msgspec.structs import replace

from kvstore.api.limits import MIB
from kvstore.server.disk.volume import DiskVolume
from kvstore.storage.disk_space import DiskSpace
from kvstore.storage.errors import Damaged, StorageError
from kvstore.storage.settings import StorageSettings
from kvstore.storage.writer import Usage
from kvstore_cluster.member import Member

log = logging.getLogger("kvstore")

_LEVEL = 2  # Below it, a member may not know to take turns.
_RETRY_S = 60
_BUSY_BYTES = MIB  # A volume is busy if a recent commit wrote more.
_HOLD_S_MIN, _HOLD_S_MAX = 15, 3600


def file_bytes_max(usage: Usage) -> float:
    """The size above which a state is shrunk."""
    if usage.commit_bytes <= _BUSY_BYTES:
        return 1.25 * usage.live_bytes + 4 * MIB
    # Under load a new file would soon grow again: inserts split full pages in half, and the pages
    # that a commit frees are not reused until two more have passed.
    return 1.75 * usage.live_bytes + 3 * usage.commit_bytes + 16 * MIB


class Bursts:
    """Keeps a state from being shrunk after each burst of writes, only to grow with the next.

    Even light writes come with bursts, because the history is trimmed a batch at a time. So after
    each shrink, a burst counts as recent for four times as long, until much of the data is deleted.
    """

    def __init__(self) -> None:
        self._hold_s = 0
        self._held_until = 0.0
        self._commit_bytes = 0
        self._live_bytes_max = 0  # Since the last shrink.

    def added_to(self, usage: Usage, now: float) -> Usage:
        """The usage, with the largest commit that still counts as recent."""
        self._live_bytes_max = max(self._live_bytes_max, usage.live_bytes)
        if usage.live_bytes < 0.75 * self._live_bytes_max:
            self._hold_s, self._held_until = 0, 0
        if now >= self._held_until:
            self._commit_bytes = 0
        self._commit_bytes = max(self._commit_bytes, usage.commit_bytes)
        if usage.commit_bytes > max(_BUSY_BYTES, self._commit_bytes // 2):
            self._held_until = now + self._hold_s
        return replace(usage, commit_bytes=self._commit_bytes)

    def on_shrunk(self) -> None:
        self._hold_s = min(max(4 * self._hold_s, _HOLD_S_MIN), _HOLD_S_MAX)
        self._live_bytes_max = 0


async def take_turn(member: Member) -> None:
    """Return once no other member in touch shrinks. The caller must clear `is_shrinking` after."""
    while True:
        # Of those who ask at once, the lowest id goes on asking, and the others give way.
        rivals = _shrinking_peers(member)
        is_asking = member.node_info.is_shrinking
        asks = not rivals or (is_asking and member.id < min(rivals))
        member.update_node_info(is_shrinking=asks)
        await asyncio.sleep(member.timers.timeout_ms / 1000)  # Long enough for all to have heard.
        if asks and not _shrinking_peers(member):
            return


def _shrinking_peers(member: Member) -> list[int]:
    return [node for node, it in member.detector.in_touch().items() if it.node_info.is_shrinking]


class Shrinker:
    def __init__(self, name: str, volume: DiskVolume, disk_space: DiskSpace) -> None:
        self.name = name
        self.usage = Usage()
        self.shrinks = 0
        self._volume = volume
        self._disk_space = disk_space
        self._rest_until = 0.0
        self._lacks_room = False
        self._bursts = Bursts()
        # File bytes for each live byte, after a shrink that gained little. Some sizes of row cannot
        # fill a page, and such a state must not be copied over and over.
        self._futile_ratio = 0.0

    async def look(self, member: Member, settings: StorageSettings) -> None:
        """Measure the volume, and give back what it does not need."""
        usage = await self._volume.usage()
        is_falling = usage.live_bytes < self.usage.live_bytes - MIB  # Then a copy can wait.
        self.usage = usage
        if member.level < _LEVEL:
            return
        if usage.commit_bytes <= _BUSY_BYTES:
            # The log is kept to spare a state transfer, which for a small state is the cheaper.
            await self._volume.cut_log(max(0, usage.live_bytes // 2 - settings.segment_bytes))
        if self._is_due(usage) and not is_falling and self._has_room(usage):
            try:
                await take_turn(member)
                self.usage = usage = await self._volume.usage()
                if self._is_due(usage) and self._has_room(usage):
                    await self._shrink(usage)
            finally:
                member.update_node_info(is_shrinking=False)

    def _is_due(self, usage: Usage) -> bool:
        usage = self._bursts.added_to(usage, time.monotonic())
        bytes_max = max(file_bytes_max(usage), 1.25 * self._futile_ratio * usage.live_bytes)
        return usage.file_bytes > bytes_max and time.monotonic() >= self._rest_until

    def _has_room(self, usage: Usage) -> bool:
        needed = usage.live_bytes * 5 // 4
        has_room = self._disk_space.has_room_for(needed)
        if not (has_room or self._lacks_room):
            message = "the %s state cannot shrink until %.0f MiB are free above the disk's reserve"
            log.warning(message, self.name, max(1, needed / MIB))
        self._lacks_room = not has_room
        return has_room

    async def _shrink(self, before: Usage) -> None:
        name, began = self.name, time.monotonic()
        message = "shrinking the %s state: %.0f of its %.0f MiB are live"
        log.info(message, name, before.live_bytes / MIB, before.file_bytes / MIB)
        try:
            await self._volume.shrink()
        except Damaged:
            raise
        except StorageError as error:
            log.warning("gave up shrinking the %s state for now: %s", name, error)
            self._rest_until = time.monotonic() + _RETRY_S
            return
        self.shrinks += 1
        self._bursts.on_shrunk()
        self.usage = after = await self._volume.usage()
        took_s = time.monotonic() - began
        log.info("shrank the %s state to %.0f MiB in %.1f s", name, after.file_bytes / MIB, took_s)
        self._rest_until = time.monotonic() + took_s
        was_quiet = max(before.commit_bytes, after.commit_bytes) <= _BUSY_BYTES
        gained_little = was_quiet and after.file_bytes > 0.85 * before.file_bytes
        self._futile_ratio = min(after.file_bytes / after.live_bytes, 2) if gained_little else 0
