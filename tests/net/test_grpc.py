"""gRPC's transport, as clients that keep to the rules see it."""

import asyncio
import gzip
import ssl
from unittest.mock import patch

import grpc
from ngh2 import Setting

from kvstore.api import limits
from kvstore.api.limits import MIB
from kvstore.net.clock import now_ms
from kvstore.net.http2 import call as call_module
from kvstore.net.http2.grpc import Code
from kvstore.net.tls import TlsEndpoint, TlsTransport
from kvstore.server.certificates import Certificates
from kvstore.testing.secrets import Secrets
from tests.net.http2_rig import Client, Rig, with_rig
from tests.net.http2_wire import PREFACE, SETTINGS, frames_in, handle, message

DIRECT = [("grpc.enable_http_proxy", 0)]


def refusal(method, *arguments, **options):
    try:
        method(*arguments, **options)
    except grpc.RpcError as error:
        return error.code().name, error.details()


@with_rig
async def test_a_real_client_makes_calls_and_streams(rig):
    def use():
        with grpc.insecure_channel(f"127.0.0.1:{rig.port}", DIRECT) as channel:
            echo, chat = channel.unary_unary("/echo"), channel.stream_stream("/chat")
            for body in (b"", b"small", bytes(range(256)) * 12_000):
                assert echo(body, timeout=30) == body
            sent = [b"%d" % number * number for number in range(300)]
            assert list(chat(iter(sent))) == sent
            unknown = refusal(channel.unary_unary("/other"), b"")
            assert unknown == ("UNIMPLEMENTED", "there is no such method: 100% süre")
            code, why = refusal(echo, bytes(limits.BODY_BYTES_MAX + 1))
            assert code == "RESOURCE_EXHAUSTED" and "larger than max" in why
            zipped = {"compression": grpc.Compression.Gzip}
            assert list(chat(iter(sent), **zipped)) == sent
            code, why = refusal(echo, bytes(limits.BODY_BYTES_MAX + 1), **zipped)
            assert code == "RESOURCE_EXHAUSTED" and "after decompression" in why
            code, why = refusal(echo, bytes(1000), compression=grpc.Compression.Deflate)
            assert code == "UNIMPLEMENTED" and "deflate" in why
            assert echo(b"after all that") == b"after all that"

    await asyncio.to_thread(use)


@with_rig
async def test_a_compressed_message_must_be_whole_and_is_charged_at_its_full_size(rig):
    client, whole = await rig.client(), gzip.compress(bytes(2 * MIB))

    def send(body, encoding=b"gzip"):
        stream = client.open(b"/chat", (b"grpc-encoding", encoding))
        client.send(stream, b"\1" + message(body)[1:])
        return stream

    for body in whole[:-1], whole + b"more", b"not gzip", b"":
        assert (await client.status(send(body)))[0] == Code.INTERNAL
    assert (await client.status(send(whole, b"identity")))[0] == Code.INTERNAL
    client.stalled.add(stream := send(whole))
    await client.until(lambda: client.data[stream])
    assert rig.server.memory.request_bytes >= 2 * MIB


def test_under_tls_grpc_gets_http2_and_whoever_offers_both_gets_http1(tmp_path):
    secrets = Secrets(tmp_path)
    contexts = Certificates(1, *secrets.files(1), secrets.ca).current

    def use(port):
        credentials = grpc.ssl_channel_credentials(secrets.ca.read_bytes())
        with grpc.secure_channel(f"127.0.0.1:{port}", credentials, DIRECT) as channel:
            assert channel.unary_unary("/echo")(bytes(MIB), timeout=30) == bytes(MIB)

    async def run(context):
        rig, endpoint = Rig(), TlsEndpoint(lambda: context)
        async with await asyncio.get_running_loop().create_server(
            lambda: TlsTransport(endpoint, rig.new_connection()), "127.0.0.1", 0
        ) as listener:
            await asyncio.to_thread(use, port := listener.sockets[0].getsockname()[1])
            like_curl = ssl.create_default_context(cafile=secrets.ca)
            like_curl.set_alpn_protocols(["h2", "http/1.1"])
            reader, writer = await asyncio.open_connection("127.0.0.1", port, ssl=like_curl)
            assert writer.get_extra_info("ssl_object").selected_alpn_protocol() == "http/1.1"
            writer.write(b"GET / HTTP/1.1\r\nHost: node\r\n\r\n")
            assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
            writer.close()

    for context in (contexts.for_clients, contexts.for_browsers):
        asyncio.run(run(context))


@with_rig
async def test_the_version_is_told_from_first_bytes_that_come_one_by_one(rig):
    async def trickle(data):
        reader, writer = await rig.connect()
        for at in range(5):
            writer.write(data[at : at + 1])
            await asyncio.sleep(0.002)
        writer.write(data[5:])
        return await reader.read(1000)

    assert next(frames_in(await trickle(PREFACE)))[0] == SETTINGS
    for method in (b"PUT", b"PROPFIND"):
        assert (await trickle(method + b" / HTTP/1.1\r\nHost: node\r\n\r\n")).endswith(method)
    assert len(rig.server.connections) == 3


@with_rig
async def test_a_request_that_is_not_grpc_is_told_to_use_http1(rig):
    client = await rig.client()
    for other in ((b":method", b"GET"), (b"content-type", b"application/grpc-web")):
        stream = client.call(b"/echo", b"", other)
        await client.until(lambda: stream in client.closed)  # noqa: B023
        assert client.headers[stream][b":status"] == b"415" and b"HTTP/1.1" in client.data[stream]


@with_rig
async def test_a_handler_learns_of_its_deadline_and_of_cancellation(rig):
    client, calls = await rig.client(), []
    rig.handle = lambda call: calls.append(call) or handle(call)
    timed = client.open(b"/wait", (b"grpc-timeout", b"2M"), (b"token", b"secret"))
    cancelled = client.open(b"/wait")
    await client.settle()
    assert 60_000 < calls[0].deadline_ms - now_ms() <= 120_000
    assert calls[0].metadata[b"token"] == b"secret"
    client.engine.reset_stream(cancelled)
    await client.settle()
    assert [call.is_open for call in calls[:2]] == [True, False]
    with patch.object(call_module, "now_ms", lambda: calls[0].deadline_ms + 1):
        rig.let_pass(1)
    assert await client.status(timed) == (Code.DEADLINE_EXCEEDED, "context deadline exceeded")


@with_rig
async def test_a_large_reply_or_a_stalled_stream_holds_up_no_other(rig):
    client = await rig.client()
    client.stalled.add(stalled := client.call(b"/zeros", b"%d" % MIB))
    await client.until(lambda: len(client.data[stalled]) == 1 << 16)
    await client.settle()
    # With wide windows, only the server decides what goes first.
    client.engine.update_settings({Setting.INITIAL_WINDOW_SIZE: 1 << 24})
    await client.status(stalled)
    larger, large = client.call(b"/zeros", b"8000000"), client.call(b"/zeros", b"1000000")
    small = client.call(b"/echo", b"small")
    await client.until(lambda: larger in client.closed)
    assert list(client.closed)[-3:] == [small, large, larger]
    assert client.data[larger] == message(bytes(8_000_000))


@with_rig
async def test_streams_share_a_large_message(rig):
    client, calls, shared = await rig.client(), [], bytes(MIB)
    rig.handle = lambda call: calls.append(call) or handle(call)
    streams = [client.open(b"/wait") for _ in range(5)]
    await client.settle()
    for at, call in enumerate(calls[:5]):
        assert not call.send(shared, b"%d" % at)
    assert rig.server.memory.reply_bytes < MIB + 1000
    await client.until(lambda: all(len(client.data[it]) > MIB + 5 for it in streams))
    assert [client.data[it] for it in streams] == [message(b"%d" % at + shared) for at in range(5)]
    assert not any(call.blocked for call in calls) and not rig.server.memory.reply_bytes


@with_rig
async def test_one_message_for_many_watches_on_a_stream_does_not_fill_it(rig):
    client, calls, shared = await rig.client(), [], bytes(3000)
    rig.handle = lambda call: calls.append(call) or handle(call)
    stream = client.open(b"/wait")
    await client.settle()
    assert all(calls[0].send(shared, b"%d" % watch) for watch in range(1000))
    calls[0].finish(None)
    await client.status(stream)
    assert client.data[stream] == b"".join(message(b"%d" % it + shared) for it in range(1000))


@with_rig
async def test_a_shutdown_answers_calls_and_ends_streams(rig):
    client = await rig.client()
    slow, stream = client.open(b"/echo"), client.open(b"/wait")
    await client.settle()
    stopping = asyncio.create_task(rig.server.shut_down(60))
    assert await client.status(stream) == (Code.UNAVAILABLE, "this node is shutting down")
    await client.until(lambda: len(client.goaways) == 2)
    assert client.goaways == [(1 << 31) - 1, stream + 2]
    client.send(slow, message(b"late"), end=True)
    assert await client.status(slow) == (0, "") and client.data[slow] == message(b"late")
    await stopping


@with_rig
async def test_calls_are_counted_by_method_and_by_the_like_http_status(rig):
    def named(call):
        call.route = "/echo" if call.path == b"/echo" else ""
        return handle(call)

    rig.handle, client = named, Client(*await rig.connect())
    for path in (b"/echo", b"/echo", b"/other"):
        await client.status(client.call(path, b""))
    counts = {labels: sum(it.counts) for labels, it in rig.server.metrics._times.items()}
    assert counts == {("/echo", b"GRPC", 200): 2, ("", b"GRPC", 501): 1}
