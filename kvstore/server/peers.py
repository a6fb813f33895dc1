"""Connections between nodes: one for each pair, dialed by the higher id.

The lower dials too if that takes long, since the higher may not yet know that it has joined.

Nothing is queued for a peer that is not connected, or that has stopped reading. The protocols
expect loss, and send again.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Protocol, cast

import msgspec

from cluster.messages import Envelope
from cluster.tuning import Tuning
from kvstore.api.addresses import Address
from kvstore.server import frames
from kvstore.server.frames import BadFrame, Greeting

log = logging.getLogger("kvstore")

_BACKLOG_BYTES_MAX = 256 << 20
_DIAL_TIMEOUT_S = 1
_SILENT_TIMEOUTS_MAX = 3  # Then a new connection beats waiting for TCP's retransmissions.
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Envelope).decode


class Listener(Protocol):
    def on_messages(self, node: int, envelopes: list[Envelope]) -> None:
        """Bytes came from a node. They may not have completed a message."""

    def on_disconnected(self, node: int) -> None: ...


class Peers:
    def __init__(
        self,
        node_id: int,
        addresses: Callable[[], dict[int, Address]],
        tuning: Tuning,
        listener: Listener,
        serve_state: Callable[[Greeting, asyncio.Transport], None],
    ) -> None:
        self._id = node_id
        self._addresses = addresses
        self._tuning = tuning
        self.listener = listener
        self._serve_state = serve_state
        self._channels: dict[int, _Channel] = {}
        self._last_complaint = ""

    def accept(self) -> asyncio.Protocol:
        return _Channel(self, None)

    def send(self, messages: list[tuple[int, Envelope]]) -> None:
        streams: dict[int, list[bytes]] = {}
        for node, envelope in messages:
            if node in self._channels:
                streams.setdefault(node, []).append(frames.pack(_encode(envelope)))
        for node, stream in streams.items():
            transport = self._channels[node].transport
            if transport.get_write_buffer_size() > _BACKLOG_BYTES_MAX:
                transport.abort()
            elif not transport.is_closing():
                transport.writelines(stream)

    async def keep_connected(self) -> None:
        """Dial whoever is missing, and drop connections that have gone silent."""
        tuning = self._tuning
        pause_ms = 2 * tuning.heartbeat_ms
        patience = _SILENT_TIMEOUTS_MAX * tuning.timeout_ms / pause_ms
        missing: dict[int, int] = {}  # For how many turns.
        dialing: dict[int, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                for channel in list(self._channels.values()):
                    channel.silent_turns += 1
                    if channel.silent_turns > patience:
                        channel.transport.abort()
                addresses = self._addresses()
                missing = {n: missing.get(n, 0) + 1 for n in addresses if n not in self._channels}
                dialing = {node: task for node, task in dialing.items() if not task.done()}
                for node, turns in missing.items():
                    if node not in dialing and (node < self._id or turns % 10 == 0):
                        dialing[node] = tasks.create_task(self._dial(node, addresses[node]))
                await asyncio.sleep(pause_ms / 1000)

    def close(self) -> None:
        for channel in self._channels.values():
            channel.transport.close()

    def on_greeting(self, channel: "_Channel", greeting: Greeting) -> None:
        if greeting.receiver != self._id or greeting.sender == self._id:
            raise BadFrame(
                f"node {greeting.sender} meant it for node {greeting.receiver}; check --peers"
            )
        if greeting.purpose != frames.MESSAGES:
            self._serve_state(greeting, channel.transport)
        else:
            self._attach(channel, greeting.sender)

    def on_lost(self, channel: "_Channel") -> None:
        if channel.node is not None and self._channels.get(channel.node) is channel:
            del self._channels[channel.node]
            self.listener.on_disconnected(channel.node)

    def complain(self, line: str) -> None:
        if line != self._last_complaint:  # A misconfigured peer dials ten times a second.
            self._last_complaint = line
            log.warning(line)

    async def _dial(self, node: int, address: Address) -> None:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(_DIAL_TIMEOUT_S):
                transport, channel = await loop.create_connection(
                    lambda: _Channel(self, node), *address
                )
        except (OSError, UnicodeError):
            return
        if node in self._channels:  # It dialed us in the meantime.
            transport.abort()
        elif not transport.is_closing():
            transport.write(Greeting(frames.MESSAGES, self._id, node).pack())
            self._attach(channel, node)

    def _attach(self, channel: "_Channel", node: int) -> None:
        if old := self._channels.get(node):
            old.transport.abort()
            self.on_lost(old)
        channel.node = node
        self._channels[node] = channel


class _Channel(asyncio.Protocol):
    def __init__(self, peers: Peers, node: int | None) -> None:
        self._peers = peers
        self.node = node  # None until the other side has said who it is.
        self.silent_turns = 0
        self._greeting = b""
        self._unpacker = frames.Unpacker()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        # With any room in its buffer, uvloop holds a write until the loop's turn ends, and so until
        # after the sync that it was meant to overlap.
        self.transport.set_write_buffer_limits(high=0)
        if self.node is None:
            asyncio.get_running_loop().call_later(5 * _DIAL_TIMEOUT_S, self._drop_if_mute)

    def connection_lost(self, error: Exception | None) -> None:
        self._peers.on_lost(self)

    def data_received(self, data: bytes) -> None:
        self.silent_turns = 0
        try:
            if self.node is None:
                data = self._read_greeting(data)
            if self.node is None:
                return
            envelopes = [_decode(body) for body in self._unpacker.feed(data)]
        except (BadFrame, msgspec.DecodeError) as error:
            host = (self.transport.get_extra_info("peername") or "?")[0]
            self._peers.complain(f"dropped a peer connection with {host}: {error}")
            self.transport.abort()
        else:
            self._peers.listener.on_messages(self.node, envelopes)

    def _read_greeting(self, data: bytes) -> bytes:
        self._greeting += data
        if len(self._greeting) >= frames.GREETING.size:
            self._peers.on_greeting(self, Greeting.unpack(self._greeting))
        return self._greeting[frames.GREETING.size :]

    def _drop_if_mute(self) -> None:
        if len(self._greeting) < frames.GREETING.size:
            self.transport.abort()
