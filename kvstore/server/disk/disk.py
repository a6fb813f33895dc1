"""A node's disk as a whole: open it, watch it, and have the node repaired if it is damaged.

A repair is a fresh start: the files are quarantined, and the process restarts itself. It comes back
in its old cluster with an empty log and a new disk id, so it can neither vote nor bootstrap a
cluster. It copies the data, and a majority of the others admits it. A lone node has nobody to copy
from, so it stops and changes nothing. Undamaged sessions stay in place (see `session_check`).

A node with commits that the cluster has lost starts afresh in the same way (see `lost`).
"""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Coroutine
from contextlib import ExitStack, closing, suppress
from typing import Any, NoReturn

import lmdb

from kvstore.metrics.measures import Metric, counter, gauge
from kvstore.node.status import refresh_node_info
from kvstore.server import stderr
from kvstore.server.disk.losses import report_losses
from kvstore.server.disk.session_check import sessions_are_sound
from kvstore.server.disk.shrinker import Shrinker
from kvstore.server.disk.syncer import DISK_FULL_RETRY_S, SyncLatency
from kvstore.server.disk.volume import DiskVolume
from kvstore.server.settings import Settings, SettingsError
from kvstore.state.machine import Machine
from kvstore.storage import lost, quarantine
from kvstore.storage.directory import ClusterInfo, DataDirectory
from kvstore.storage.disk_space import DiskSpace, is_full
from kvstore.storage.errors import Damaged, Suspect
from kvstore_cluster.context import InitialPeers
from kvstore_cluster.digests import Diverged
from kvstore_cluster.forks import Forked
from kvstore_cluster.member import Member

log = logging.getLogger("kvstore")

_WATCH_S, _SCRUB_S = 0.5, 2  # The scrub then takes 0.3% of a core.
_SHRINK_S = 2
_SPARE_BYTES = 256 << 20  # Above the reserve. With less, nothing is kept for a backup that is late.
_WARN_AFTER_S, _WARN_EVERY_S = 1, 60  # While a repair waits for a majority.
_ALONE = (
    "This node has no other to copy from, and has changed nothing. Restore a backup, or see "
    '"Damaged data" in the runbook for what can be saved'
)
_WAITING = (
    "this node's damaged files are in %s, and it waits for a majority of healthy nodes to copy "
    "from. If there cannot be one, restore from a healthy node's directory or a backup: see "
    '"Damaged data" in the runbook'
)


class Disk:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._directory = DataDirectory(settings.data)
        self._disk_space = DiskSpace(settings.data, settings.storage.reserve_bytes)
        self._exit = ExitStack()
        self.has_spare_room = True
        self.volumes: list[DiskVolume] = []
        self._shrinkers: list[Shrinker] = []
        if (known := self._directory.cluster_info) and known.node != settings.id:
            raise SettingsError(f"this data directory is node {known.node}'s, not {settings.id}'s")

    def open(self) -> None:
        """Raises `Damaged`."""
        directory = self._directory
        _reap_children()
        lost.set_aside_if_forked(directory.path)
        report_losses(directory.path)
        directory.open_volumes()
        self._check_for_lost_files()
        segment_bytes, latency = self._settings.storage.segment_bytes, SyncLatency()
        for name, paths in ("ordered", directory.ordered), ("sessions", directory.sessions):
            volume = DiskVolume(
                paths, directory.writer_lock, segment_bytes, latency, self._disk_space
            )
            self.volumes.append(self._exit.enter_context(closing(volume)))
            self._shrinkers.append(Shrinker(name, volume, self._disk_space))

    def close(self) -> None:
        self._exit.close()

    def raise_format(self, level: int) -> None:
        self._directory.raise_format(level)

    def note_clean_stop(self) -> None:
        self.close()
        for volume in self.volumes:
            volume.files.note_clean_stop()

    @property
    def initial_peers(self) -> InitialPeers:
        """As the flags say; but a node with no log goes back to the cluster that it was in."""
        initial_peers, known = self._settings.initial_peers, self._directory.cluster_info
        if quarantine.unrepaired(self._settings.data):
            initial_peers = initial_peers._replace(may_bootstrap=False)
        elif self.volumes[0].files.names():
            return initial_peers
        elif lost.sets(self._settings.data):
            initial_peers = initial_peers._replace(may_bootstrap=False)
        return initial_peers.back_to(known.cluster, known.addresses) if known else initial_peers

    def background_tasks(self, member: Member) -> list[Coroutine[Any, Any, None]]:
        """What must run for as long as the node does."""
        return [
            self._watch(member),
            self._scrub(),
            self._shrink(member),
            self._track_membership(member),
        ]

    def measure(self) -> list[Metric]:
        shrinkers = self._shrinkers
        return [
            gauge(
                "state_file_bytes",
                "The size of a state's file.",
                {(it.name,): it.usage.file_bytes for it in shrinkers},
                "state",
            ),
            gauge(
                "state_live_bytes",
                "About what a state's file would shrink to.",
                {(it.name,): it.usage.live_bytes for it in shrinkers},
                "state",
            ),
            counter(
                "state_shrinks_total",
                "Times that a state was copied to a smaller file.",
                {(it.name,): it.shrinks for it in shrinkers},
                "state",
            ),
        ]

    async def _watch(self, member: Member) -> None:
        """Check that the writer processes live, and tell the member whether the disk has space."""
        settings, has_room = self._settings, self._disk_space.check()
        while True:
            for volume in self.volumes:
                volume.check_writer()
            if has_room != member.node_info.has_room:
                log.warning("the disk has room again" if has_room else "the disk is nearly full")
            refresh_node_info(member, settings.url, has_room)
            await asyncio.sleep(_WATCH_S)
            has_room = await asyncio.to_thread(self._disk_space.check)
            if settings.archive or settings.backup_dir:
                has_room_for = self._disk_space.has_room_for
                self.has_spare_room = await asyncio.to_thread(has_room_for, _SPARE_BYTES)

    async def _shrink(self, member: Member) -> None:
        while True:
            for shrinker in self._shrinkers:
                await shrinker.look(member, self._settings.storage)
            await asyncio.sleep(_SHRINK_S)

    async def _scrub(self) -> None:
        for volume in self.volumes:
            if not volume.was_checked:
                began = time.monotonic()
                await volume.check()
                log.info("checked the state's file in %.1f s", time.monotonic() - began)
        while True:
            await asyncio.sleep(_SCRUB_S)
            for volume in self.volumes:
                await volume.scrub()

    async def _track_membership(self, member: Member) -> None:
        """Keep `CLUSTER` up to date. During a repair, say that it waits, and when it is done."""
        data, loop = self._settings.data, asyncio.get_running_loop()
        unrepaired, warn_at = quarantine.unrepaired(data), loop.time() + _WARN_AFTER_S
        while True:
            membership, hard_state = member.log.membership, member.log.synced_hard_state
            info = ClusterInfo(
                hard_state.node, hard_state.cluster, membership.addresses, membership.level
            )
            is_applied = hard_state.cluster and 0 < membership.index <= member.applied
            is_admitted = member.is_voter or info.node in membership.read_only
            with suppress(OSError):  # A full disk, say. A failed one fails the log's next write.
                if is_applied and info != self._directory.cluster_info:
                    await asyncio.to_thread(self._directory.store_cluster_info, info)
                if unrepaired and is_applied and is_admitted:
                    await asyncio.to_thread(quarantine.mark_repaired, data)
                    folder = data / quarantine.DAMAGED_FOLDER
                    log.info("repaired. The damaged files in %s may be deleted", folder)
                    unrepaired = []
            if unrepaired and member.bully.primary is None and loop.time() >= warn_at:
                log.warning(_WAITING, unrepaired[0])
                warn_at = loop.time() + _WARN_EVERY_S
            await asyncio.sleep(_WATCH_S if is_applied and not unrepaired else _WATCH_S / 5)

    def repair(self, damage: Damaged) -> NoReturn:
        """Quarantine the files in which start-up found damage, and restart the process."""
        settings, known = self._settings, self._directory.cluster_info
        alone = len(known.addresses) < 2 if known else len(settings.peers) < 2 and not settings.join
        if alone:
            raise SettingsError(f"{settings.data}: {damage}. {_ALONE}")
        self.close()
        for volume in self.volumes:
            volume.database.close()
        if is_full(settings.data):
            log.error("%s. The repair waits for room on the disk", damage)
        while is_full(settings.data):
            time.sleep(DISK_FULL_RETRY_S)
        sound = sessions_are_sound(settings.data / "sessions", self._directory.writer_lock)
        kept = quarantine.move_files(settings.data, str(damage), keep_sessions=sound)
        log.error("%s. Moved the files to %s, to copy the other nodes' data", damage, kept)
        if not sound:
            log.error("the sessions are damaged, so writes that only this node had are lost")
        _restart_process()

    def mark_forked(self, fork: Forked, machine: Machine) -> None:
        self._disk_space.release_ballast()
        loss = lost.Loss(fork.lost(machine.revision), bool(machine.access.seeded))
        try:
            lost.mark_forked(self._settings.data, loss)
        except OSError as failure:
            log.error("stopping: %s, and the disk failed: %s", fork, failure)
            stderr.exit_at_once()

    def start_again_if_damaged(self, error: BaseException, leaving: bool) -> None:
        """Restart the process if the error calls for a repair or an audit. Otherwise return.

        Only start-up repairs, so damage that is certain is first recorded in a marker file.
        """
        if isinstance(error, Damaged | Diverged | lmdb.CorruptedError | lmdb.PageNotFoundError):
            self._disk_space.release_ballast()
            try:
                quarantine.mark_damaged(self._settings.data, str(error))
            except OSError as failure:
                # An empty marker will do, and a full disk can mostly still make one.
                if not (self._settings.data / quarantine.MARKER).exists():
                    log.error("stopping: %s, and the disk failed: %s", error, failure)
                    stderr.exit_at_once()
        elif not isinstance(error, Forked | Suspect | lmdb.Error):
            return
        if leaving:  # The new process would not know that it was told to stop.
            log.error("stopping: %s. The next start deals with it", error)
            stderr.exit_at_once()
        log.error("starting again: %s", error)
        _restart_process()

    def _check_for_lost_files(self) -> None:
        """A node makes its two states, then its log, then `CLUSTER`. So that file implies both."""
        directory = self._directory
        if not (known := directory.cluster_info):
            return
        if not any(directory.ordered.log.iterdir()):
            # A member of a larger cluster copies the data from the others. So does an old copy of
            # a lone node whose cluster has since grown, once it has moved its files to `lost/`.
            if len(known.addresses) == 1 and not lost.sets(directory.path):
                raise Damaged("data is missing: the log is gone")
        elif not directory.sessions.has_state:
            # Their log cannot rebuild it, because merges and restores do not pass through the log.
            raise Damaged(f"data is missing: {directory.sessions.state} is gone or empty")
        elif not directory.ordered.has_state:
            log.warning(
                "%s is gone or empty: rebuilding it from the log, if that reaches back far enough",
                directory.ordered.state / "data.mdb",
            )


def _restart_process() -> NoReturn:
    """Run this process's command again. It keeps its process id, so it needs no supervisor."""
    stderr.drain()
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            os.set_inheritable(int(name), int(name) <= 2)  # Or LMDB's files would stay open.
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _reap_children() -> None:
    """Reap the writers from before `_restart_process`. We hold their lock, so they ended."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
