"""Drive a `Node` from the event loop, with real sockets, disks and clocks.

Any error in the node, a failed write or sync above all, stops the process on the spot. Carrying on
could acknowledge what is not on disk; a restart recovers from what is. Damage has the node start
again by itself, to be repaired (see `disk`).
"""

import asyncio
import errno
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from random import SystemRandom
from typing import Any, NoReturn

from kvstore.api.addresses import Address
from kvstore.metrics.measures import Metric, counter, gauge, histogram
from kvstore.net.clock import now_ms
from kvstore.node import metrics
from kvstore.node.node import Node
from kvstore.server import ntp, stderr
from kvstore.server.archiving import Archiving
from kvstore.server.backups import Backups
from kvstore.server.disk.disk import Disk
from kvstore.server.peers.connections import PeerConnections
from kvstore.server.peers.frames import Greeting
from kvstore.server.peers.links import PeerLinks
from kvstore.server.peers.whereabouts import Whereabouts
from kvstore.server.process_metrics import ProcessMetrics
from kvstore.server.scheduled_backups import ScheduledBackups
from kvstore.server.settings import Settings, SettingsError
from kvstore.server.state_transfer import StateTransfer
from kvstore.server.trace import Trace
from kvstore.service.service import Service
from kvstore.storage.errors import StorageError
from kvstore_cluster.clocks.ntp import NtpClient
from kvstore_cluster.forks import Forked
from kvstore_cluster.membership.peers import Evicted
from kvstore_cluster.messages import Envelope

log = logging.getLogger("kvstore")

_SHORTAGES = errno.EMFILE, errno.ENFILE, errno.ENOMEM


class Driver:
    def __init__(self, settings: Settings, disk: Disk) -> None:
        self._settings = settings
        self._disk = disk
        ordered, sessions = self._volumes = disk.volumes
        initial_peers = disk.initial_peers
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._process_metrics = ProcessMetrics(settings.data)
        self._advance_is_scheduled = False
        self._timer_set = False
        self._known_cluster = initial_peers.cluster
        links = PeerLinks(settings.certificates)
        self.peers = PeerConnections(settings.id, settings.timers, self, links)
        random, servers = SystemRandom(), [str(address) for address in settings.ntp]
        self._ntp = NtpClient(servers, settings.ntp_poll_ms, random) if servers else None
        self.node = node = Node(
            settings.id,
            initial_peers,
            ordered,
            sessions,
            self,
            random,
            settings.timers,
            settings.storage,
            self._ntp,
            settings.admin_token_hash,
        )
        node.slow_log.threshold_ms = settings.log_slow_ms
        self._whereabouts = Whereabouts(
            node.member, settings.initial_peers.addresses, initial_peers.addresses
        )
        self._trace = Trace(settings.trace, node.member, self.peers) if settings.trace else None
        self._state_transfer = StateTransfer(self.dialable, links, node, ordered, sessions)
        self.service = Service(node, self)
        backups = Backups(node, disk, self.wake, settings.recipients)
        self.stream_backup = backups.stream
        self._scheduled = ScheduledBackups(backups, settings) if settings.backup_dir else None
        self._archiving = Archiving(node, backups, disk, settings) if settings.archive else None
        ordered.attach(node.apply_loop, self, self._state_transfer)
        sessions.attach(node.session_apply_loop, self, self._state_transfer)

    @property
    def cluster(self) -> int:
        return self.node.member.cluster

    @property
    def level(self) -> int:
        return self.node.member.level

    def peer_addresses(self) -> dict[int, str]:
        return self._whereabouts.known()

    def dialable(self) -> dict[int, Address]:
        return self._whereabouts.dialable()

    def measure(self) -> list[Metric]:
        (ordered, sessions), certificates = self._volumes, self._settings.certificates
        return [
            *metrics.measure(self.node),
            *self._process_metrics.measure(),
            *self._disk.measure(),
            histogram(
                "fsync_seconds",
                "Time to write to a log and sync it.",
                {("ordered",): ordered.syncer.times, ("sessions",): sessions.syncer.times},
                "log",
            ),
            gauge(
                "last_backup_timestamp_seconds",
                "When the newest file in --backup-dir was written; 0 if there is none.",
                self._scheduled.newest_s if self._scheduled else None,
            ),
            counter(
                "archive_gaps_total",
                "Gaps in the archive that this node has recorded.",
                self._archiving.archiver.gaps if self._archiving else None,
            ),
            gauge(
                "certificate_expiry_timestamp_seconds",
                "When the certificate that this node has loaded expires.",
                certificates.current.expires if certificates else None,
            ),
        ]

    def start(self) -> None:
        settings = self._settings
        for work in self._disk.background_tasks(self.node.member):
            self.spawn(work)
        self.spawn(self._tick())
        self.spawn(self._process_metrics.watch_disk())
        self.spawn(self.peers.keep_connected())
        member = self.node.member
        if settings.join and not (member.log.membership.index or self._known_cluster):
            self.spawn(self._join())
        if self._scheduled:
            self.spawn(self._scheduled.run())
        for job in self._archiving.archiver.jobs() if self._archiving else ():
            self.spawn(job)
        for address in self._settings.ntp:
            assert self._ntp
            self.spawn(ntp.follow(self._ntp, address))

    async def stop(self) -> None:
        if self._archiving:
            await self._archiving.finish()
        await self._store_progress()
        self._advance_is_scheduled = (
            True  # It stays set, so that `wake` never schedules the node again.
        )
        for task in self._tasks:
            task.cancel()
        self.peers.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def wake(self) -> None:
        """Advance the node once all that is ready in this turn of the loop has been handed in."""
        if not self._advance_is_scheduled:
            self._advance_is_scheduled = True
            self._loop.call_soon(self._advance)

    now_ms = staticmethod(now_ms)

    def report(self, call: Callable[..., object], *arguments: object) -> None:
        """Tell the node of something that happened."""
        try:
            call(*arguments)
        except Exception as error:
            self.fail(error)
        self.wake()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)

    def fail(self, error: BaseException) -> NoReturn:
        if isinstance(error, Forked):
            self._disk.mark_forked(error, self.node.state)
        self._disk.start_again_if_damaged(error, self.node.member.leaving)
        if isinstance(error, Evicted | SettingsError):
            log.error("stopping: %s", error)
        elif isinstance(error, OSError) and error.errno in _SHORTAGES:
            log.error("stopping: the machine has run short: %s", error)
        elif isinstance(error, StorageError | OSError):
            log.error("stopping: the disk failed: %s", error)
        else:
            log.error("stopping: internal error", exc_info=error)
        stderr.exit_at_once()

    def send(self, messages: list[tuple[int, Envelope]]) -> None:
        (self._trace or self.peers).send(messages)

    def on_messages(self, node: int, envelopes: list[Envelope]) -> None:
        member = self.node.member
        receiver = self._trace or member
        try:
            member.detector.heard(node)
            for envelope in envelopes:
                receiver.receive(node, envelope)
        except Exception as error:
            self.fail(error)
        self.wake()

    def on_disconnected(self, node: int) -> None:
        self.report(self.node.member.disconnected, node)

    def note(self, line: str) -> None:
        log.info(line)

    def raise_format(self, level: int) -> None:
        self._disk.raise_format(level)

    def _advance(self) -> None:
        self._advance_is_scheduled = False
        try:
            if self.node.advance(now_ms(), time.time() * 1000):
                self.wake()
        except Exception as error:
            self.fail(error)
        if not self._timer_set and self.node.member.wants_soon_timer:
            self._timer_set = True
            self._loop.call_later(self._settings.timers.soon_ms / 1000, self._on_timer)

    def _on_timer(self) -> None:
        self._timer_set = False
        self.node.member.on_soon_timer()
        self.wake()

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            self.report(task.result)

    async def _store_progress(self) -> None:
        member = self.node.member
        self.report(member.rollback_guard.watermarks.store)
        with suppress(TimeoutError):  # A disk that hangs must not keep the node from stopping.
            async with asyncio.timeout(self._settings.timers.timeout_ms / 1000):
                writes = member.log.writes
                while member.log.writes_synced < writes:
                    await asyncio.sleep(0.002)

    async def _join(self) -> None:
        from kvstore.server.join import ask_to_join  # Its HTTP client is slow to load.

        self._whereabouts.on_joined(await ask_to_join(self._settings))

    async def _tick(self) -> None:
        """Wake the node only when a heartbeat is due: waking is most of what idling costs."""
        member = self.node.member
        while True:
            member.set_disk_quick(self._volumes[0].syncer.latency.quick)
            if self._trace:  # A node that is alone sends nothing that would prompt it.
                self._trace.observe()
            if not self._advance_is_scheduled:
                self._advance()
            await self._process_metrics.sleep(max(member.heartbeat_due_ms - now_ms(), 1) / 1000)

    def serve_state(self, greeting: Greeting, transport: asyncio.Transport) -> None:
        self.spawn(self._state_transfer.serve(greeting, transport))
