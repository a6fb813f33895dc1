"""gRPC clients that break the rules, flood, or never read."""

import asyncio
import socket
from unittest.mock import patch

import grpc
import pytest
from ngh2 import ErrorCode

from kvstore.api import limits
from kvstore.api.limits import MIB
from kvstore.net.http2.grpc import Code
from kvstore.service.futures import Future
from tests.net import http2_wire as wire
from tests.net.http2_rig import Rig, with_rig
from tests.net.http2_wire import PREFACE, frame, frames_in, handle, message


async def goaway_code(rig, data):
    reader, writer = await rig.connect()
    writer.write(PREFACE + data)
    found = [payload for kind, _, payload in frames_in(await reader.read()) if kind == wire.GOAWAY]
    return int.from_bytes(found[0][4:8])


@with_rig
async def test_a_malformed_frame_ends_its_connection_with_the_reason(rig):
    other = await rig.client()
    endless_headers = frame(wire.HEADERS, 1) + frame(wire.CONTINUATION, 1) * 100
    # A value of 4,000 bytes goes into the table, and each further byte repeats it.
    bomb = b"\x40\x01x\x7f\xa1\x1e" + b"v" * 4000 + b"\xbe" * 100
    for data, code in [
        (frame(wire.DATA, 0, b"x"), ErrorCode.PROTOCOL_ERROR),
        (frame(wire.PING, 0, b"short"), ErrorCode.FRAME_SIZE_ERROR),
        (b"\xff" * 100_000, ErrorCode.FRAME_SIZE_ERROR),
        (frame(wire.HEADERS, 1, b"\xff" * 9, wire.END_HEADERS), ErrorCode.COMPRESSION_ERROR),
        (frame(wire.WINDOW, 0, b"\x7f\xff\xff\xff"), ErrorCode.FLOW_CONTROL_ERROR),
        (endless_headers, ErrorCode.ENHANCE_YOUR_CALM),
        (frame(wire.HEADERS, 1, bomb, wire.END_HEADERS), ErrorCode.ENHANCE_YOUR_CALM),
    ]:
        assert await goaway_code(rig, data) == code
    await other.settle()
    await rig.until(lambda: len(rig.server.connections) == 1)  # None has closed its own side.


@with_rig
async def test_a_malformed_message_fails_only_its_call(rig):
    client = await rig.client()
    for data, code, words in [
        (b"\0\0\0", Code.INTERNAL, "ended within a message"),
        (message(b"whole")[:-1], Code.INTERNAL, "ended within a message"),
        (b"\7\0\0\0\0", Code.INTERNAL, "payload format 7"),
        (b"\0\xff\xff\xff\xff", Code.RESOURCE_EXHAUSTED, "4294967295 vs. 16777216"),
    ]:
        for path in (b"/echo", b"/chat"):
            client.send(stream := client.open(path), data, end=True)
            found, why = await client.status(stream)
            assert found == code and words in why
    for timeout in (b"", b"S", b"-1S", b"1x", b"1" * 9 + b"n"):
        code, why = await client.status(client.call(b"/echo", b"", (b"grpc-timeout", timeout)))
        assert code == Code.INTERNAL and "grpc-timeout" in why
    await client.settle()


@with_rig
async def test_every_ping_of_a_flood_is_answered(rig):
    reader, writer = await rig.connect()
    writer.write(
        PREFACE + frame(wire.PING, 0, b"12345678") * 50_000 + wire.call(1, b"/echo", b"hi")
    )
    answers = await reader.readexactly(17 * 50_000)
    answers += await reader.readuntil(message(b"hi"))
    kinds = [kind for kind, _, _ in frames_in(answers)]
    assert kinds.count(wire.PING) == 50_000 and wire.GOAWAY not in kinds


@with_rig
async def test_many_connections_that_flood_at_once_let_the_event_loop_turn(rig):
    clients, most_calls = [await rig.client() for _ in range(40)], 0
    for client in clients:
        for _ in range(1000):
            client.open(b"/wait")
        client.flush()
    while (before := rig.server.calls) < 40_000:
        await asyncio.sleep(0)
        most_calls = max(most_calls, rig.server.calls - before)
    assert most_calls < 15_000


@with_rig
async def test_a_client_that_pings_and_never_reads_is_not_read_and_then_dropped(rig):
    with socket.socket() as link:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        link.connect(("127.0.0.1", rig.port))
        _, writer = await asyncio.open_connection(sock=link.dup())
    rig.writers.append(writer)
    writer.transport.pause_reading()
    writer.write(PREFACE + frame(wire.PING, 0, b"12345678") * 500_000)
    await rig.until(lambda: any(getattr(it, "_blocked", 0) for it in rig.server.connections))
    [connection] = rig.server.connections
    await rig.until(lambda: connection._blocked and not connection._reading)
    assert not connection.session.has_ended and rig.server.memory.reply_bytes < MIB
    while rig.server.connections:
        rig.let_pass(limits.STALL_S + 2)
        await asyncio.sleep(0.002)


@with_rig
async def test_many_calls_may_be_cancelled_but_a_flood_of_resets_ends_the_connection(rig):
    def cancelled(count):
        return b"".join(
            wire.request(it, b"/wait") + wire.reset(it) for it in range(1, 2 * count, 2)
        )

    reader, writer = await rig.connect()
    writer.write(PREFACE + cancelled(3000) + wire.call(6001, b"/echo", b"hi"))
    await reader.readuntil(message(b"hi"))
    with patch.object(limits, "RESETS_MAX", 100):
        for flood in (cancelled(101), frame(wire.SETTINGS) * 101):
            assert await goaway_code(rig, flood) == ErrorCode.ENHANCE_YOUR_CALM


@with_rig
async def test_any_number_of_calls_may_be_cancelled_once_they_are_answered(rig):
    with patch.object(limits, "RESETS_MAX", 5):
        client = await rig.client()
        for _ in range(20):
            client.send(stream := client.open(b"/chat"), message(b"renew"))
            await client.until(lambda: client.data[stream])
            client.engine.reset_stream(stream)
        await client.settle()


@with_rig
async def test_a_cancelled_call_counts_against_the_limits_until_its_handler_returns(rig):
    first, second, waits = await rig.client(), await rig.client(), []

    async def stuck(call):
        waits.append(Future())
        await waits[-1]

    async def is_refused(client):
        stream = client.call(b"/echo", b"")
        await client.until(lambda: stream in client.closed)
        return client.closed[stream] == ErrorCode.REFUSED_STREAM

    async def start_and_cancel(client):
        stream, count = client.call(b"/", b""), len(waits)
        await rig.until(lambda: len(waits) > count)
        client.engine.reset_stream(stream)

    rig.handle = stuck
    with patch.multiple(limits, STREAMS_MAX=2, CALLS_MAX=3):
        for client in (first, first, second):
            await start_and_cancel(client)
            assert len(waits) == 1 or await is_refused(client)
        for wait in waits:
            wait.set_result(None)
        rig.handle = handle
        await rig.until(lambda: not rig.server.calls)
        assert not await is_refused(first)


@with_rig
async def test_a_stream_that_never_reads_is_held_back_and_loses_nothing(rig):
    client, memory = await rig.client(), rig.server.memory
    client.stalled.add(stream := client.open(b"/chat"))
    sent = b"".join(message(b"%04d" % number * 250) for number in range(6000))
    client.send(stream, sent, end=True)
    for _ in range(30):
        await client.settle()
    rig.let_pass(10 * limits.STALL_S)
    assert client.engine.queued_body_size(stream) > 3 * MIB
    assert memory.request_bytes < 1.1 * MIB and memory.reply_bytes < 1.1 * MIB
    client.stalled.clear()
    client.engine.acknowledge_received_data(len(client.data[stream]), stream)
    assert await client.status(stream) == (0, "") and client.data[stream] == sent


@with_rig
async def test_past_the_bound_on_replies_large_ones_fail_and_stalled_streams_are_reset(rig):
    client, other = await rig.client(), await rig.client()
    client.stalled.add(stream := client.open(b"/chat"))
    client.send(stream, message(bytes(2 * MIB)))
    await client.until(lambda: client.data[stream])
    with patch.object(limits, "REPLIES_BYTES_MAX", MIB):
        code, why = await other.status(other.call(b"/zeros", b"100000"))
        assert code == Code.RESOURCE_EXHAUSTED and "too many large replies" in why
        rig.handle = lambda call: setattr(call, "only_reads", True) or handle(call)
        assert (await other.status(other.call(b"/zeros", b"100000")))[0] == Code.UNAVAILABLE
        await other.settle()
        assert (await client.status(client.call(b"/echo", b"")))[0] == Code.UNAVAILABLE
        rig.let_pass(limits.OVERLOADED_STALL_S + 1)
        await client.until(lambda: stream in client.closed)
        assert client.closed[stream] == ErrorCode.INTERNAL_ERROR
        await client.settle()


@with_rig
async def test_past_the_bound_on_requests_large_ones_fail_and_small_ones_go_on(rig):
    client, other = await rig.client(), await rig.client()
    with patch.object(limits, "REQUESTS_BYTES_MAX", 50_000):
        client.send(client.open(b"/echo"), message(bytes(MIB))[:60_000])
        await rig.until(lambda: rig.server.memory.requests_overflow)
        code, why = await other.status(other.call(b"/echo", bytes(20_000)))
        assert code == Code.UNAVAILABLE and "too many large requests" in why
        await other.settle()


@with_rig
async def test_many_small_requests_on_one_connection_cannot_pass_the_bound(rig):
    client = await rig.client()
    with patch.object(limits, "REQUESTS_BYTES_MAX", 2 * MIB):
        for _ in range(500):
            stream = client.open(b"/echo", (b"padding", b"x" * 3000))
            client.send(stream, message(bytes(MIB))[:10_000])
        assert (await client.status(stream))[0] == Code.UNAVAILABLE
        assert rig.server.memory.request_bytes < 2.1 * MIB


@with_rig
async def test_calls_that_stall_are_ended_and_quiet_streams_are_kept(rig):
    client = await rig.client()
    silent, partial, quiet = client.open(b"/echo"), client.open(b"/chat"), client.open(b"/chat")
    client.send(partial, message(b"whole")[:-1])
    client.stalled.add(unread := client.call(b"/zeros", b"%d" % MIB))
    await client.settle()
    await client.settle()
    rig.let_pass(limits.STALL_S + 1)
    for stream in (silent, partial):
        assert await client.status(stream) == (Code.UNAVAILABLE, "the request stalled for 10 s")
    rig.let_pass(limits.STALL_S + 1)
    await client.until(lambda: {silent, partial, unread} <= client.closed.keys())
    client.send(quiet, message(b"at last"), end=True)
    assert await client.status(quiet) == (0, "")


@with_rig
async def test_an_idle_connection_is_kept_for_an_hour_and_half_a_preface_is_not(rig):
    client, (reader, writer) = await rig.client(), await rig.connect()
    writer.write(PREFACE[:10])
    await reader.read(1)
    rig.let_pass(limits.IDLE_S)
    await rig.until(lambda: len(rig.server.connections) == 1)
    await client.settle()
    rig.let_pass(limits.IDLE_S + 2)
    await client.until(lambda: client.goaways)
    await client.reader.read()


@with_rig
async def test_a_client_past_the_connection_limit_tries_another_node(rig):
    def echo(*ports):
        addresses = ",".join(f"127.0.0.1:{port}" for port in ports)
        with grpc.insecure_channel(f"ipv4:{addresses}") as channel:
            return channel.unary_unary("/echo")(b"hello", timeout=30)

    full = Rig()
    full.server.connections_max = 0
    loop = asyncio.get_running_loop()
    async with await loop.create_server(full.new_connection, "127.0.0.1", 0) as listener:
        port = listener.sockets[0].getsockname()[1]
        assert await asyncio.to_thread(echo, port, rig.port) == b"hello"
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            await asyncio.to_thread(echo, port)
        await full.until(lambda: not full.server.connections)
