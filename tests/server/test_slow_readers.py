"""A reader that is slow does not keep a snapshot open."""

import asyncio
import io
import os
from http.client import HTTPResponse
from random import Random

import psutil
import pytest

from kvstore.api.limits import MIB
from kvstore.backup import file
from kvstore.server.disk.spool import Spool
from kvstore.storage.disk_space import DiskSpace
from tests.wire import Http, eventually

PIECES = [bytes([n]) * MIB for n in range(8)]


class Source:
    def __init__(self):
        self.ended = asyncio.Event()

    async def pieces(self):
        try:
            for piece in PIECES:
                yield piece
                await asyncio.sleep(0)
        finally:
            self.ended.set()


@pytest.mark.parametrize("all_first", [False, True])
def test_the_source_ends_without_waiting_for_the_reader(tmp_path, all_first):
    async def story():
        source = Source()
        spool = Spool(DiskSpace(tmp_path, 0), lambda: 8 * MIB)
        first = await anext(pieces := spool.drain(source.pieces(), all_first=all_first))
        assert source.ended.is_set() == all_first
        await asyncio.wait_for(source.ended.wait(), 60)
        assert [first] + [piece async for piece in pieces] == PIECES

    asyncio.run(story())
    assert not os.listdir(tmp_path)


def test_without_room_a_reader_is_served_until_it_has_cost_a_copy(tmp_path):
    async def story():
        no_room, state = DiskSpace(tmp_path, 1 << 60), [8 * MIB]
        pieces = Spool(no_room, lambda: state[0]).drain(Source().pieces(), all_first=True)
        assert [piece async for piece in pieces] == PIECES

        source = Source()
        await anext(pieces := Spool(no_room, lambda: state[0]).drain(source.pieces()))
        state[0] *= 3
        await asyncio.wait_for(source.ended.wait(), 60)
        with pytest.raises(ConnectionAbortedError):
            await anext(pieces)

    asyncio.run(story())


def test_a_node_lets_go_of_its_snapshots_while_a_backup_is_not_read(launch):
    cluster, random = launch(1, direct=True), Random(0)
    http, state = Http(cluster.url(1)), cluster.data(1) / "state-1"
    for n in range(16):  # More than the sockets hold.
        assert http.request("PUT", f"/v1/kv/{n}", random.randbytes(MIB), timeout=60).ok

    def readers():
        """How many snapshots are open, by LMDB's table of readers."""
        table = (state / "lock.mdb").read_bytes()
        return sum(
            table[at + 8 : at + 12] == cluster.pid(1).to_bytes(4, "little")
            and table[at : at + 8] != b"\xff" * 8
            for at in range(0, len(table), 64)
        )

    with http.connect() as backup:
        backup.sendall(b"GET /v1/backup HTTP/1.1\r\nHost: localhost\r\n\r\n")
        (reply := HTTPResponse(backup)).begin()
        eventually(lambda: readers() == 1)  # The node's own.
        assert file.verify(io.BytesIO(reply.read())).revision == 16


def test_a_backup_keeps_sending_while_its_last_check_is_slow(launch):
    node = launch(1, direct=True)
    children = psutil.Process(node.pid(1)).children()
    [writer] = [it for it in children if "/sessions/" in " ".join(it.cmdline())]
    with Http(node.url(1)).connect() as backup:
        writer.suspend()
        try:
            backup.sendall(b"GET /v1/backup HTTP/1.1\r\nHost: localhost\r\n\r\n")
            (reply := HTTPResponse(backup)).begin()
            _, frames = file.read(reply)
            assert (file.Kind.SESSIONS, b"") in frames
        finally:
            writer.resume()
        assert not any(data for _, data in frames)  # It runs to its end frame.
