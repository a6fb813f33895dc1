"""Drive a `Node` from the event loop, with real sockets, disks and clocks.

Any error in the node, a failed write or sync above all, stops the process on the spot. Carrying on
could acknowledge what is not on disk; a restart recovers from what is.
"""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable, Coroutine
from random import SystemRandom
from typing import Any, NoReturn

import lmdb

from cluster.digests import Diverged
from cluster.messages import Envelope, Profile
from kvstore import __version__
from kvstore.node import Node
from kvstore.server.peers import Peers
from kvstore.server.settings import Settings
from kvstore.server.store import BadTransfer, Store
from kvstore.server.syncer import Syncer
from kvstore.server.transfer import receive_state, send_state
from kvstore.storage.directory import DataDirectory
from kvstore.storage.errors import Damaged, StorageError
from kvstore.storage.files import RealFiles
from kvstore.storage.tables import Changes

log = logging.getLogger("kvstore")

DAMAGE_ADVICE = (
    "Move the data directory aside. If the other nodes are a healthy majority, start this one "
    "again: it will copy their data and serve it, though it will not vote"
)


class Driver:
    def __init__(self, settings: Settings, directory: DataDirectory, store: Store) -> None:
        self._settings = settings
        self._directory = directory
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._awake = False
        self._timer_set = False
        self._fetching = False
        self.peers = Peers(settings.id, settings.others, settings.tuning, self, self._serve_state)
        self.send = self.peers.send
        self._syncer = Syncer(self._on_synced)
        self.sync = self._syncer.sync
        self.node = Node(
            settings.id,
            list(settings.others),
            RealFiles(directory.log),
            store.snapshot,
            self,
            SystemRandom(),
            settings.tuning,
            settings.policy,
        )

    def start(self) -> None:
        self._spawn(self._watch_disk())
        self._spawn(self._tick())
        for node in self._settings.others:
            self._spawn(self.peers.keep_connected(node))

    async def stop(self) -> None:
        self._awake = True  # For good: nothing wakes the node again.
        for task in self._tasks:
            task.cancel()
        self.peers.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def wake(self) -> None:
        """Advance the node once all that is ready in this turn of the loop has been handed in."""
        if not self._awake:
            self._awake = True
            self._loop.call_soon(self._advance)

    def fail(self, error: BaseException) -> NoReturn:
        if isinstance(error, Damaged | Diverged | lmdb.CorruptedError | lmdb.PageNotFoundError):
            with contextlib.suppress(OSError):
                self._directory.mark_damaged(str(error))
            log.error("stopping: %s. %s", error, DAMAGE_ADVICE)
        elif isinstance(error, StorageError | OSError):
            log.error("stopping: the disk failed: %s", error)
        else:
            log.error("stopping: internal error", exc_info=error)
        os._exit(1)

    # What the peers report.

    def on_messages(self, node: int, envelopes: list[Envelope]) -> None:
        member = self.node.member
        try:
            member.presence.heard(node)
            for envelope in envelopes:
                member.receive(node, envelope)
        except Exception as error:
            self.fail(error)
        self.wake()

    def on_disconnected(self, node: int) -> None:
        self._guarded(self.node.member.disconnected, node)

    # What the node asks of its host, beside `send` and `sync`.

    def flush(self, changes: Changes) -> None:
        self._spawn(self._store.flush(changes, self.node.replica))

    def fetch_state(self, node: int) -> None:
        if not self._fetching:
            self._fetching = True
            self._spawn(self._fetch_state(node))

    def note(self, line: str) -> None:
        log.info(line)

    def _advance(self) -> None:
        self._awake = False
        try:
            if self.node.advance(time.monotonic() * 1000, time.time() * 1000):
                self.wake()
        except Exception as error:
            self.fail(error)
        if self.node.member.local.wake_soon and not self._timer_set:
            self._timer_set = True
            self._loop.call_later(self._settings.tuning.soon_ms / 1000, self._on_timer)

    def _on_timer(self) -> None:
        self._timer_set = self.node.member.local.wake_soon = False
        self.wake()

    def _guarded(self, call: Callable[..., object], *arguments: object) -> None:
        try:
            call(*arguments)
        except Exception as error:
            self.fail(error)
        self.wake()

    def _on_synced(self, done: asyncio.Future[None]) -> None:
        self._guarded(done.result)
        self._guarded(self.node.on_synced)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            self._guarded(task.result)

    async def _tick(self) -> None:
        while True:
            self.node.member.local.quick_disk = self._syncer.quick
            self.wake()
            await asyncio.sleep(self._settings.tuning.tick_ms / 1000)

    async def _watch_disk(self) -> None:
        settings = self._settings
        while True:
            self._store.check_writer()
            has_room = self._directory.free_bytes() > settings.policy.reserve_bytes
            if has_room != self.node.member.profile.has_room:
                log.warning("the disk has room again" if has_room else "the disk is nearly full")
            self.node.member.profile = Profile(settings.url, __version__, has_room)
            await asyncio.sleep(0.5)

    async def _fetch_state(self, node: int) -> None:
        log.info("too far behind for the log: copying the state of node %d", node)
        replica, cluster = self.node.replica, self.node.service.cluster
        parts = receive_state(self._settings.others[node], node, self._settings.id)
        try:
            async with contextlib.aclosing(parts):
                if await self._store.replace(parts, replica, cluster):
                    log.info("copied the state, at revision %d", replica.machine.revision)
        except BadTransfer as error:
            log.warning("could not copy the state of node %d: %s", node, error)
        self.wake()
        await asyncio.sleep(self._settings.tuning.timeout_ms / 1000)
        self._fetching = False

    def _serve_state(self, node: int, transport: asyncio.Transport) -> None:
        async def serve() -> None:
            sent = await send_state(self._store.database, self.node.service.cluster, transport)
            log.info("sent the state to node %d" if sent else "node %d left its state copy", node)

        self._spawn(serve())
