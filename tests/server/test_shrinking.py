"""A real volume shrinks its state under flushes, crashes and readers; and members take turns."""

import asyncio
import os
import shutil
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock, patch

import pytest
from msgspec.structs import replace

from kvstore.api.limits import MIB
from kvstore.api.operations import END, Range
from kvstore.server.disk import shrinker
from kvstore.server.disk.shrinker import take_turn
from kvstore.server.disk.syncer import SyncLatency
from kvstore.server.disk.volume import DiskVolume
from kvstore.server.peers import frames
from kvstore.server.state_transfer import StateTransfer
from kvstore.storage.database import Database
from kvstore.storage.directory import VolumeDirectory
from kvstore.storage.disk_space import DiskSpace
from kvstore.storage.errors import Full, StorageError
from kvstore.storage.file_checksum import FileChecksum
from kvstore.storage.settings import StorageSettings
from kvstore.storage.writer import Usage, Writer
from kvstore_cluster.messages import NodeInfo


class Owner:
    """Stands in for the apply loop and the driver, and remembers what was flushed."""

    def __init__(self, path):
        self.path, self.rows, self.tasks = path, {}, []
        self.flusher = SimpleNamespace(progress_ms=None, blocked=False, on_progress=lambda: None)
        self.space = DiskSpace(path, 0)
        self.lock = os.open(path.parent, os.O_RDONLY)
        self.volume = DiskVolume(VolumeDirectory(path), self.lock, MIB, SyncLatency(), self.space)
        self.volume.attach(self, self, self)
        self._flushing = {}

    def spawn(self, work):
        self.tasks.append(asyncio.create_task(work))

    def on_flushed(self, snapshot):
        self.rows = {key: row for key, row in (self.rows | self._flushing).items() if row}
        self.flusher.progress_ms, self._flushing = None, {}
        assert rows_in(snapshot) == self.rows

    async def fetch(self, volume, peer):
        await asyncio.Event().wait()

    async def flush(self, rows):
        self.flusher.progress_ms, self._flushing = 0, rows
        self.volume.flush({"keys": rows})
        await self.tasks[-1]

    def states(self):
        return sorted(it.name for it in self.path.iterdir() if it.name[:5] in ("state", "incom"))


def rows_in(snapshot):
    return snapshot.scan("keys", Range(b"", END), False, 1 << 30)


@asynccontextmanager
async def mostly_deleted(path, kept):
    owner = Owner(path / "node")
    try:
        await owner.flush({b"%05d" % n: b"v" for n in range(kept)} | {b"large": bytes(8 * MIB)})
        await owner.flush({b"large": b""})
        yield owner
    finally:
        owner.volume.close()
        os.close(owner.lock)


def test_a_crash_at_any_step_leaves_every_flush_and_a_true_checksum(tmp_path, monkeypatch):
    crashes = []

    def crash_around(owner, kind, name):
        def keep_image():
            image = shutil.copytree(owner.path, tmp_path / f"{len(crashes)} at {name}")
            crashes.append((image, owner.rows, owner.rows | owner._flushing))

        def step(*arguments):
            keep_image()
            result = real(*arguments)
            keep_image()
            return result

        real = getattr(kind, name)
        monkeypatch.setattr(kind, name, step)

    async def story():
        async with mostly_deleted(tmp_path, kept=35_000) as owner:  # That is two slices.
            before = await owner.volume.usage()
            for step in [
                *[(Writer, "pack"), (Writer, "flush")],
                *[(VolumeDirectory, "adopt_incoming"), (VolumeDirectory, "remove_unused")],
            ]:
                crash_around(owner, *step)
            shrinking, turn = asyncio.create_task(owner.volume.shrink()), 0
            while not (owner.path / "incoming/SEAL").exists():
                await asyncio.sleep(0.005)
            while "state-1" in owner.states() and "state-2" not in owner.states():
                turn += 1
                await owner.flush({b"00000": b"%d" % turn, b"last": b"%d" % turn})
            await shrinking
            monkeypatch.undo()
            await owner.flush({b"after": b"v"})
            await owner.volume.check()
            assert owner.states() == ["state-2"] and turn
            assert (await owner.volume.usage()).file_bytes < before.file_bytes - 7 * MIB

    asyncio.run(story())
    half_removed = shutil.copytree(crashes[-2][0], tmp_path / "half removed")
    (half_removed / "state-1/SEAL").unlink()
    for image, *allowed in [*crashes, (half_removed, *crashes[-2][1:])]:
        state = VolumeDirectory(image).state
        assert [it.name for it in image.glob("*/data.mdb")] == ["data.mdb"]
        with closing(FileChecksum(state)) as checksum:
            assert checksum.matches()
        with closing(Database(state)) as database:
            assert rows_in(database.snapshot()) in allowed


def test_it_waits_for_a_reader_and_gives_way_to_the_reserve_and_to_a_transfer(tmp_path):
    async def story():
        async with mostly_deleted(tmp_path, kept=10) as owner:
            volume = owner.volume
            async with volume.pinned():
                shrinking = asyncio.create_task(volume.shrink())
                while not volume._copy:
                    await asyncio.sleep(0.005)
                await owner.flush({b"new": b"v"})
                await asyncio.sleep(0.2)
                assert owner.states() == ["incoming", "state-1"]
                owner.space._reserve_bytes = 1 << 60
                with pytest.raises(Full):
                    await shrinking
            owner.space._reserve_bytes = 0
            volume.fetch_state(2)
            with pytest.raises(StorageError, match="transfer"):
                await volume.shrink()
            assert owner.states() == ["state-1"]
            await owner.flush({b"still": b"works"})

    asyncio.run(story())


def test_it_does_not_wait_for_a_peer_that_is_slow_to_take_the_state(tmp_path, monkeypatch):
    monkeypatch.setattr("kvstore.server.peers.state_stream.STALL_S", 600)

    async def story():
        async with mostly_deleted(tmp_path, kept=5000) as owner:
            transport, node = Mock(is_closing=lambda: False), Mock(member=Mock(cluster=7))
            transport.set_protocol = lambda flow: flow.pause_writing()
            transfer = StateTransfer(dict, None, node, owner.volume, None)
            owner.spawn(transfer.serve(frames.Greeting(frames.STATE, 2, 1), transport))
            await owner.volume.shrink()
            assert not owner.tasks[-1].done() and owner.states() == ["state-2"]

    asyncio.run(story())


def test_members_take_turns_and_do_not_wait_for_one_that_is_down():
    up, shrinking, order = {}, set(), []

    class Member:
        timers = SimpleNamespace(timeout_ms=5)

        def __init__(self, node):
            self.id, self.node_info, self.detector = node, NodeInfo(), self
            up[node] = self

        def in_touch(self):
            return {node: member for node, member in up.items() if member is not self}

        def update_node_info(self, **changes):
            self.node_info = replace(self.node_info, **changes)

    async def shrink(member):
        await take_turn(member)
        assert not shrinking
        shrinking.add(member.id)
        await asyncio.sleep(0.02)
        shrinking.clear()
        order.append(member.id)
        if len(order) == 1:
            del up[member.id]  # It dies with its turn.
        else:
            member.update_node_info(is_shrinking=False)

    async def story():
        await asyncio.wait_for(asyncio.gather(*[shrink(Member(n)) for n in (3, 1, 2)]), 60)

    asyncio.run(story())
    assert sorted(order) == [1, 2, 3]


def test_the_old_file_stays_open_for_a_flush_that_begins_just_before_the_switch(tmp_path):
    async def story():
        async with mostly_deleted(tmp_path, kept=10) as owner:
            volume, adopt = owner.volume, owner.volume._directory.adopt_incoming
            to_thread, old_snapshot, renewed = asyncio.to_thread, volume.snapshot, []

            async def on_thread(call, *arguments):
                if getattr(call, "__func__", None) is Database.close:
                    renewed.append(volume.snapshot is not old_snapshot)
                result = await to_thread(call, *arguments)
                if call == adopt:  # The flush's task is made, but has yet to run.
                    owner.flusher.progress_ms, owner._flushing = 0, {b"new": b"v"}
                    volume.flush({"keys": owner._flushing})
                return result

            with patch("asyncio.to_thread", on_thread):
                await volume.shrink()
            await owner.tasks[-1]
            assert renewed == [True] and b"new" in owner.rows

    asyncio.run(story())


def test_it_gives_up_if_the_second_writer_cannot_be_started(tmp_path):
    async def story():
        async with mostly_deleted(tmp_path, kept=10) as owner:
            no_files = patch("subprocess.Popen", side_effect=OSError(24, "Too many open files"))
            with no_files, pytest.raises(StorageError, match="open files"):
                await owner.volume.shrink()
            await owner.flush({b"still": b"works"})

    asyncio.run(story())


def test_regular_bursts_stop_causing_shrinks_but_quiet_and_deletes_still_do(tmp_path, monkeypatch):
    state = SimpleNamespace(now=0, file=16 * MIB, live=16 * MIB, commit=0)
    monkeypatch.setattr(shrinker, "time", SimpleNamespace(monotonic=lambda: state.now))
    monkeypatch.setattr(shrinker, "take_turn", AsyncMock())

    class Volume:
        async def usage(self):
            return Usage(state.file, state.live, state.commit)

        async def cut_log(self, keep_bytes):
            pass

        async def shrink(self):
            state.file = state.live

    it = shrinker.Shrinker("ordered", Volume(), DiskSpace(tmp_path, 0))
    member, settings = Mock(level=2), StorageSettings()

    async def shrinks_in(seconds, *, bursts):
        before = it.shrinks
        for _ in range(seconds // 2):
            state.now += 2
            state.commit = 12 * MIB if bursts and state.now % 60 < 6 else 0
            state.file = max(state.file, state.live + state.commit)
            await it.look(member, settings)
        return it.shrinks - before

    async def story():
        assert 1 <= await shrinks_in(1800, bursts=True) <= 3
        assert await shrinks_in(300, bursts=False) == 1
        assert await shrinks_in(120, bursts=True) == 0
        state.live = MIB
        assert await shrinks_in(4, bursts=False) == 1

    asyncio.run(story())
