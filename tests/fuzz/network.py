"""Targets for what comes from other machines: peers, NTP servers, and replies to the client."""

import io
import math
from contextlib import suppress
from random import Random
from unittest import mock

import msgspec

from kvstore.client.core.credentials import Credentials
from kvstore.client.core.effects import NoAnswer, Response, Send
from kvstore.client.transport import blocking_http
from kvstore.server.peers import frames
from kvstore.server.peers.frames import BadFrame, Greeting
from kvstore_cluster import messages
from kvstore_cluster.clocks.ntp import NtpClient
from kvstore_cluster.messages import Envelope
from kvstore_cluster.records import CommandBatch, Entry, Membership
from tests.cluster.clocks.packets import answer
from tests.fuzz.stored import CUT

_ENVELOPE = msgspec.msgpack.Decoder(Envelope)
_BATCH = CommandBatch(1, 2, 3, 4, 5, [6], [b"payload"])
_MESSAGES = [
    messages.Heartbeat(
        True, False, True, Membership(1, {1: 2}, {1: "a:1"}), 3, 4, messages.NodeInfo("u"), {5: 6}
    ),
    messages.Append(1, 2, [Entry(2, 2, 3, 4, [_BATCH])], 1, 1, 5, 0, 6, 1, False),
    messages.Gossip(1, {2: 3}, [messages.Stamped(2, {2: 3}, b"write")]),
    messages.Report(1, messages.NodeRecord(1, 2, {}, ({}, [(1, 2)]), {2: [(3, 4)]})),
    messages.TellTime(1, 2.5, 3.5, None, (4.5, 5.5), True),
    messages.Answer(messages.Verdict.OK),
]
MESSAGE_SEEDS = [msgspec.msgpack.encode(Envelope(7, 8, 9, message)) for message in _MESSAGES]
STREAM_SEEDS = [b"\7" + b"".join(map(frames.pack, [b"", *MESSAGE_SEEDS[:2]]))]
GREETING_SEEDS = [Greeting(purpose, 2, 1).pack() for purpose in (frames.MESSAGES, frames.STATE)]


def peer_greeting(data):
    data = data.ljust(frames.GREETING.size, b"\0")
    with suppress(BadFrame):
        assert data.startswith(Greeting.unpack(data).pack())


def _unpack(stream, piece_bytes):
    feed = frames.Unpacker().feed
    pieces = [stream[at : at + piece_bytes] for at in range(0, len(stream), piece_bytes)]
    try:
        return [body for piece in pieces for body in feed(piece)]
    except BadFrame:
        return None


def peer_stream(data):
    """However a stream is cut, the same frames come out, and they are those that went in."""
    piece_bytes, stream = 1 + int.from_bytes(data[:1]), data[1:]
    bodies = _unpack(stream, piece_bytes)
    assert bodies == _unpack(stream, len(data) + 1)
    assert stream.startswith(b"".join(map(frames.pack, bodies or [])))
    parts = stream.split(b"\x94")
    assert _unpack(b"".join(map(frames.pack, parts)), piece_bytes) == parts


def peer_message(data):
    """What is accepted can be sent on unchanged; a refusal is one short line."""
    try:
        again = msgspec.msgpack.encode(frames.decode(_ENVELOPE, data))
    except BadFrame as error:
        assert str(error).isprintable() and len(str(error)) < 2500
    else:
        assert msgspec.msgpack.encode(frames.decode(_ENVELOPE, again)) == again


_ANSWERS = [
    {},
    {"held_ms": 3},
    {"leap": 3},
    *({"stratum": 0, "code": c} for c in (b"RATE", b"DENY")),
]
_PACKETS = [answer(bytes(48), 1.8e12, **options) for options in _ANSWERS]
NTP_SEEDS = [*_PACKETS, CUT.join(_PACKETS)]


def ntp_packets(data):
    """Only an answer that echoes the nonce counts, and it gives a time with a sane bound."""
    client, now_ms = NtpClient(["s"], 64_000, Random(1)), 0
    for packet in data.split(CUT):
        if (request := client.request("s", now_ms)) is None:
            return
        now_ms += 10
        before = client.estimate(now_ms), client.pause_ms("s")
        client.on_packet("s", packet[:24] + bytes(8) + packet[32:], now_ms)
        assert (client.estimate(now_ms), client.pause_ms("s")) == before
        client.on_packet("s", packet[:24] + request[40:] + packet[32:], now_ms)
        if estimate := client.estimate(now_ms):
            assert math.isfinite(estimate.offset_ms) and 0 <= estimate.error_ms < 1600
        assert 2000 <= client.pause_ms("s") <= 8 * 1024_000


class _Socket:
    def __init__(self, reply):
        self.recv = io.BytesIO(reply).read

    def close(self, *_):
        pass

    def send(self, data):
        return len(data)

    settimeout = close


def _exchange(reply):
    wait = mock.Mock(send=Send("http://node", "GET", "/", 1), slice_s=1)
    dialing = mock.Mock(resolve=lambda *_: [], connect=lambda *_: (_Socket(reply), "127.0.0.1"))
    with mock.patch.object(blocking_http, "dialing", dialing):
        connection = blocking_http.Connection(
            wait, Credentials(None, None), mock.Mock(sort=lambda *_: [])
        )
    try:
        return connection.exchange(wait)
    except NoAnswer:
        return None


def _reply(body, more=b""):
    head = b"HTTP/1.1 200 OK\r\nKV-Token: a.1\r\nKV-Context: a.2\r\n%bContent-Length: %d\r\n\r\n"
    return head % (more, len(body)) + body


REPLY_SEEDS = [
    _reply(b"value"),
    _reply(b"{}", b"Connection: close\r\n"),
    b"HTTP/1.1 502 Bad Gateway\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n0\r\n\r\n",
]


def http_reply(data):
    """Any bytes are a reply or no answer. As a body they come back whole, or not at all."""
    if response := _exchange(data):
        assert 100 <= response.status <= 999 and len(response.body) < len(data)
    whole = _reply(data, b"Connection: close\r\n" * (len(data) % 2))
    assert _exchange(whole) == Response(200, data, "a.1", "a.2")
    assert not data or _exchange(whole[:-1]) is None
