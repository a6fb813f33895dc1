"""Clients that stall, vanish or crowd in. The server is real, and its seconds are called out."""

import asyncio
import gc
import socket
import time
import weakref
from functools import partial
from unittest.mock import patch

import pytest
import uvloop

from kvstore.api import limits
from kvstore.api.errors import KVError
from kvstore.frontends.responses import error_response
from kvstore.net.http1.protocol import HttpProtocol
from kvstore.net.http1.response import Response
from kvstore.net.scheduler import Scheduler
from kvstore.net.server import Server
from kvstore.service.futures import Future, Semaphore, pause

KIB = 1024
LARGE = 8 * KIB * KIB  # More than the kernel buffers.


async def handle(request):
    """PUT answers with its body's size, and GET /N with N bytes."""
    try:
        if request.method == b"PUT":
            return Response(200, b"", b"%d" % len(await request.read()))
    except KVError as error:
        return error_response(error)
    if request.path == b"/stream":
        request.open_stream(b"")
        request.connection.send(bytes(LARGE))
        while request.connection.is_open:
            await request.connection.change
        return None
    return Response(200, b"", bytes(int(request.path[1:])))


def get(size):
    return f"GET /{size} HTTP/1.1\r\n\r\n".encode()


def put(size, sent=None):
    head = b"PUT / HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % size
    return head + bytes(size if sent is None else sent)


class Rig:
    def __init__(self, server, port):
        self.server, self.port, self.writers = server, port, []

    async def send(self, data):
        link = socket.create_connection(("127.0.0.1", self.port))
        reader, writer = await asyncio.open_connection(sock=link)
        writer.write(data)
        self.writers.append(writer)
        return reader

    async def ask(self, data):
        return await reply(await self.send(data))

    async def until(self, holds):
        while not holds():
            await asyncio.sleep(0.002)

    def let_pass(self, seconds):
        for _ in range(seconds):
            self.server.check()


async def reply(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = int(head.partition(b"Content-Length: ")[2].split()[0])
    return int(head.split()[1]), head, await reader.readexactly(length)


def with_server(test):
    async def run():
        server = Server()
        factory = partial(HttpProtocol, server, lambda it: rig.handle(it), error_response)
        server._timer.cancel()
        listener = await asyncio.get_running_loop().create_server(factory, "127.0.0.1", 0)
        rig = Rig(server, listener.sockets[0].getsockname()[1])
        rig.handle = handle
        async with asyncio.timeout(60):
            await test(rig)
            for writer in rig.writers:
                writer.transport.abort()
            # Whatever happened, clients that have gone hold nothing.
            await rig.until(lambda: not server.connections and not server.memory.request_bytes)
        assert not server.memory.reply_bytes
        listener.close()

    return lambda: uvloop.run(run())


@with_server
async def test_a_request_that_stalls_is_told_so(rig):
    readers = [await rig.send(part) for part in (b"PUT / HT", put(10, sent=5))]
    await rig.until(lambda: rig.server.memory.request_bytes == 8 + len(put(10, sent=5)))
    rig.let_pass(limits.STALL_S + 1)
    for reader in readers:
        status, _, body = await reply(reader)
        assert status == 400 and b"stalled" in body
        assert await reader.read() == b""


@with_server
async def test_a_slow_upload_lives_but_a_trickle_does_not(rig):
    slow, trickle = await rig.send(put(96 * KIB, sent=0)), await rig.send(put(100, sent=0))
    memory = rig.server.memory
    await rig.until(lambda: memory.request_bytes == len(put(96 * KIB, 0) + put(100, 0)))
    for _ in range(2):
        expected = memory.request_bytes + 32 * KIB + 1
        rig.writers[0].write(bytes(32 * KIB))
        rig.writers[1].write(b"x")
        await rig.until(lambda expected=expected: memory.request_bytes == expected)
        rig.let_pass(limits.STALL_S - 1)
    rig.writers[0].write(bytes(32 * KIB))
    assert (await reply(slow))[0] == 200 and (await reply(trickle))[0] == 400


@with_server
async def test_a_mute_connection_is_closed_long_before_an_idle_one(rig):
    mute, idle = await rig.send(b""), await rig.send(get(1))
    await reply(idle)
    rig.let_pass(limits.STALL_S + 1)
    assert await mute.read() == b""
    rig.writers[1].write(get(1))
    assert (await reply(idle))[0] == 200
    rig.let_pass(limits.IDLE_S + 1)
    assert await idle.read() == b""


@patch.object(limits, "REQUESTS_BYTES_MAX", 100 * KIB)
@with_server
async def test_past_the_bound_uploads_get_429_and_small_requests_go_on(rig):
    await rig.send(put(LARGE, sent=100 * KIB))
    await rig.until(lambda: rig.server.memory.requests_overflow)
    status, head, _ = await rig.ask(put(LARGE))
    assert status == 429 and b"Retry-After" in head
    assert (await rig.ask(put(100)))[0] == 200
    rig.let_pass(limits.OVERLOADED_STALL_S + 1)
    await rig.until(lambda: not rig.server.memory.requests_overflow)
    assert (await rig.ask(put(50 * KIB)))[0] == 200


@patch.object(limits, "REPLIES_BYTES_MAX", KIB)
@with_server
async def test_replies_that_nobody_reads_are_bounded_and_then_dropped(rig):
    await rig.send(get(4 * LARGE))
    await rig.until(lambda: rig.server.memory.replies_overflow)
    assert (await rig.ask(get(LARGE)))[0] == 429
    assert (await rig.ask(get(100)))[0] == 200
    await rig.until(lambda: rig.let_pass(1) or not rig.server.memory.replies_overflow)
    assert (await rig.ask(get(LARGE)))[0] == 200


@with_server
async def test_a_stream_may_stall_until_its_memory_is_needed(rig):
    await rig.send(get("stream"))
    await rig.until(lambda: any(each.blocked for each in rig.server.connections))
    rig.let_pass(limits.IDLE_S + 2)
    assert all(each.is_open for each in rig.server.connections)
    with patch.object(limits, "REPLIES_BYTES_MAX", KIB):
        await rig.until(lambda: rig.let_pass(1) or not rig.server.connections)


@with_server
async def test_a_connection_too_many_gets_429_and_idle_ones_make_room(rig):
    rig.server.connections_max = 2
    assert [(await rig.ask(get(1)))[0] for _ in range(3)] == [200, 200, 429]
    rig.let_pass(limits.OVERLOADED_STALL_S + 1)
    await rig.until(lambda: not rig.server.connections)
    assert (await rig.ask(get(1)))[0] == 200


@with_server
async def test_any_number_of_requests_may_be_sent_ahead_and_few_are_parsed_ahead(rig):
    waiting = []

    async def counting(request):
        waiting.append(len(request.connection._parser.requests))
        return await handle(request)

    rig.handle = counting
    reader = await rig.send((put(100 * KIB) + (get(1) + get(2)) * 1000) * 2)
    bodies = [(await reply(reader))[2] for _ in range(4002)]
    assert bodies == [b"102400", *[bytes(1), bytes(2)] * 1000] * 2
    assert max(waiting) < 256


@with_server
async def test_requests_sent_ahead_may_be_cut_at_any_byte(rig):
    offer = b"PUT / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: h2c\r\n"
    chunked = b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\nX: y\r\n\r\n"
    data, reader = get(1) * 2 + put(3) + offer + chunked, await rig.send(b"")
    for cut in range(len(get(1)), len(data)):
        rig.writers[0].write(data[:cut])
        await reply(reader)
        rig.writers[0].write(data[cut:])
        assert [(await reply(reader))[2] for _ in range(3)] == [bytes(1), b"3", b"2"]


@with_server
async def test_targets_sent_ahead_may_hold_utf_8_and_no_body_is_taken_for_one(rig):
    async def echo(request):
        return Response(200, b"", request.path + await request.read())

    line = "GET /é HTTP/1.1\r\n\r\n".encode()
    sized = b"PUT /a HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(line), line)
    head = b"PUT /b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunked = b"%s%x\r\n%s\r\n0\r\n\r\n" % (head, len(line), line)
    offer = b"GET /c HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n"
    data = line.join([sized, chunked, offer, b"", b""])
    expected = [it for each in (b"/a" + line, b"/b" + line, b"/c") for it in (each, b"/%C3%A9")]
    expected.append(b"/%C3%A9")
    rig.handle, reader = echo, await rig.send(b"")
    for cut in range(len(data) + 1):
        rig.writers[0].write(get(1) + data[:cut])
        await reply(reader)
        rig.writers[0].write(data[cut:])
        assert [(await reply(reader))[2] for _ in expected] == expected
    rig.writers[0].write(data * 100)
    assert [(await reply(reader))[2] for _ in expected * 100] == expected * 100
    rig.writers[0].write(sized + b"GET /\x7f HTTP/1.1\r\n\r\n")
    assert [(await reply(reader))[0] for _ in range(2)] == [200, 400]


@with_server
async def test_time_spent_idle_does_not_count_against_the_next_request(rig):
    await reply(reader := await rig.send(get(1)))
    rig.let_pass(limits.STALL_S + 1)
    rig.writers[0].write(put(5, sent=0))
    await rig.until(lambda: rig.server.memory.request_bytes)
    rig.let_pass(1)
    rig.writers[0].write(bytes(5))
    assert (await reply(reader))[0] == 200


@with_server
async def test_a_connection_that_has_ended_is_freed_without_the_collector(rig):
    endless = b"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nffffffff\r\n"
    gc.disable()
    try:
        for data in (get(1), put(9, sent=1), b"PUT /" + b"x" * 99_999, endless + bytes(3 * LARGE)):
            await rig.send(data)
            await rig.until(lambda: rig.server.connections)
            [connection] = map(weakref.ref, rig.server.connections)
            await rig.writers[-1].drain()
            rig.writers[-1].close()
            await rig.until(lambda: not (rig.server.connections or rig.server.scheduler._due))
            assert connection() is None
    finally:
        gc.enable()


@with_server
async def test_a_handler_that_raises_ends_its_connection(rig):
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    reader = await rig.send(b"GET /no-number HTTP/1.1\r\nContent-Length: 1\r\n\r\n")
    assert await reader.read() == b""


@with_server
async def test_an_endless_head_or_body_is_refused_early(rig):
    start, chunked = b"PUT / HTTP/1.1\r\n", b"Transfer-Encoding: chunked\r\n\r\n"
    for data, status in [
        (start + b"X: " + b"x" * LARGE, 431),
        (start + b"X: x\r\n" * 1000, 431),
        (b"PUT /" + b"x" * LARGE, 414),
        (start + chunked + b"1\r\nx\r\n0\r\nTrailer: " + b"x" * LARGE, 431),
        (start + chunked + b"ffffffff\r\n" + bytes(limits.BODY_BYTES_MAX + 1), 413),
        (put(2**63, sent=0), 413),
    ]:
        assert (await rig.ask(data))[0] == status


def test_a_crowd_of_handlers_lets_the_event_loop_turn():
    async def main():
        scheduler, order = Scheduler(), []

        async def handler():
            time.sleep(0.006)
            order.append("handler")

        async def pausing():
            time.sleep(0.006)
            await pause()

        for job in (pausing(), handler(), handler()):
            scheduler.run(job)
        while order.count("handler") < 2:
            await asyncio.sleep(0)
            order.append("loop")
        return order

    assert uvloop.run(main())[:4] == ["loop", "handler", "loop", "handler"]


@pytest.mark.parametrize("count", [1, 3])
def test_a_semaphore_admits_only_so_many_in_order(count):
    async def main():
        scheduler, semaphore, entered = Scheduler(), Semaphore(count), []
        gates = [Future() for _ in range(5)]

        async def handler(number):
            async with semaphore:
                entered.append(number)
                await gates[number]

        for number in range(5):
            scheduler.run(handler(number))
        for left, gate in enumerate(gates):
            for _ in range(10):
                await asyncio.sleep(0)
            assert entered == list(range(5))[: count + left]
            gate.set_result(None)
        await asyncio.sleep(0)

    uvloop.run(main())


def test_a_handler_that_awaits_a_foreign_future_fails_loudly():
    async def story():
        failed = asyncio.get_running_loop().create_future()

        async def handler():
            try:
                await asyncio.sleep(60)
            except TypeError as error:
                failed.set_result(str(error))

        Scheduler().run(handler())
        return await asyncio.wait_for(failed, 10)

    assert "in_task" in asyncio.run(story())
