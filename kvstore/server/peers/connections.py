"""Connections between nodes: one for each pair, dialed by the higher id.

The lower dials too if that takes long, since the higher may not yet know that it has joined.

Nothing is queued for a peer that is not connected, or that has stopped reading. The protocols
expect loss, and send again.

Anything may connect: a scanner, a client, a node of another cluster. So a connection is
unidentified until it has sent one whole message. Such connections get little time and memory, and
never displace a peer's. That guards against accidents. With TLS, a connection's certificate must
also be for the id that it claims.
"""

import asyncio
import logging
import time
from itertools import dropwhile
from typing import Protocol, cast

import msgspec
from msgspec.structs import replace

from kvstore.api.addresses import Address
from kvstore.net.file_shares import file_shares
from kvstore.net.tls import TlsError
from kvstore.server.listening import describe_error
from kvstore.server.peers import frames
from kvstore.server.peers.frames import BadFrame, Greeting
from kvstore.server.peers.links import PeerLinks
from kvstore_cluster import levels
from kvstore_cluster.messages import Envelope, LevelNotice
from kvstore_cluster.timers import Timers

log = logging.getLogger("kvstore")

_BACKLOG_BYTES_MAX = 256 << 20
_WARNINGS_MAX, _WARNING_PERIOD_S = 10, 60
_SILENT_TIMEOUTS_MAX = 3  # Then a new connection beats waiting for TCP's retransmissions.
_LOWER_ID_DIALS_EVERY = 10  # In checks for missing connections. The higher id dials at each.
_encode = msgspec.msgpack.Encoder().encode
_ENVELOPE = msgspec.msgpack.Decoder(Envelope)


class Listener(Protocol):
    """The `Driver`: what the connections ask about this node, and report to."""

    @property
    def cluster(self) -> int:
        """This node's, or 0 until it has one."""

    @property
    def level(self) -> int:
        """The cluster's feature level, as far as this node knows."""

    def on_messages(self, node: int, envelopes: list[Envelope]) -> None:
        """Bytes came from a node. They may not have completed a message."""

    def on_disconnected(self, node: int) -> None: ...

    def dialable(self) -> dict[int, Address]:
        """The nodes to stay connected to."""

    def serve_state(self, greeting: Greeting, transport: asyncio.Transport) -> None:
        """Take over a connection on which a peer has asked for a state transfer."""


class PeerConnections:
    def __init__(
        self, node_id: int, timers: Timers, listener: Listener, links: PeerLinks | None = None
    ) -> None:
        self._links = links or PeerLinks()
        self._id = node_id
        self._timers = timers
        self._listener = listener
        self._channels: dict[int, _Channel] = {}
        self._unidentified: dict[_Channel, None] = {}  # Oldest first.
        self._unidentified_max = file_shares().unidentified
        self._transfers: dict[Greeting, asyncio.Transport] = {}
        self._dial_problems: dict[int, str] = {}
        self._warnings: dict[str, float] = {}  # When each was logged.

    def accept(self) -> asyncio.BaseProtocol:
        return self._links.accept(_Channel(self, None))

    def send(self, messages: list[tuple[int, Envelope]]) -> None:
        """Send each peer its messages in one write, after a notice of any new feature level."""
        streams: dict[int, list[bytes]] = {}
        level = self._listener.level
        for node, envelope in messages:
            if channel := self._channels.get(node):
                stream = streams.setdefault(node, [])
                if channel.level_told < level:
                    channel.level_told = level
                    notice = replace(envelope, message=LevelNotice(level))
                    stream.append(frames.pack(_encode(notice)))
                stream.append(frames.pack(_encode(envelope)))
        for node, stream in streams.items():
            self._channels[node].write(stream)

    async def keep_connected(self) -> None:
        """Dial whoever is missing, and drop connections that have gone silent."""
        timers = self._timers
        pause_ms = 2 * timers.heartbeat_ms
        silent_checks_max = _SILENT_TIMEOUTS_MAX * timers.timeout_ms / pause_ms
        missing: dict[int, int] = {}  # For how many checks each node has had no connection.
        dialing: dict[int, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._drop_silent(silent_checks_max)
                addresses = self._listener.dialable()
                missing = {n: missing.get(n, 0) + 1 for n in addresses if n not in self._channels}
                dialing = {node: task for node, task in dialing.items() if not task.done()}
                for node, checks in missing.items():
                    should_dial = node < self._id or checks % _LOWER_ID_DIALS_EVERY == 0
                    if should_dial and node not in dialing:
                        dialing[node] = tasks.create_task(self._dial(node, addresses[node]))
                await asyncio.sleep(pause_ms / 1000)

    def close(self) -> None:
        for channel in {*self._channels.values(), *self._unidentified}:
            channel.transport.close()

    def on_accepted(self, channel: "_Channel") -> None:
        self._unidentified[channel] = None
        if len(self._unidentified) > (most := self._unidentified_max):
            oldest = next(iter(self._unidentified))
            self.drop(oldest, f"over {most} connections have yet to send a message")

    def on_greeting(self, channel: "_Channel", greeting: Greeting, rest: bytes) -> None:
        if not self._links.may_be(greeting.sender, channel.transport):
            raise BadFrame(f"it says it is node {greeting.sender}, and its certificate does not")
        if greeting.receiver != self._id or greeting.sender == self._id:
            raise BadFrame(
                f"node {greeting.sender} meant it for node {greeting.receiver}; check --peers"
            )
        if greeting.purpose != frames.MESSAGES:
            self._start_transfer(channel, greeting, rest)
            return
        channel.node = greeting.sender
        if channel.node not in self._channels:  # Now, because a joining node never sends first.
            self._attach(channel, channel.node)

    def on_messages(self, channel: "_Channel", node: int, envelopes: list[Envelope]) -> None:
        if envelopes and envelopes[-1].cluster != channel.cluster:
            self._identify(channel, node, envelopes)
        if channel.cluster is not None:
            self._listener.on_messages(node, envelopes)

    def on_lost(self, channel: "_Channel") -> None:
        self._unidentified.pop(channel, None)
        if channel.node is not None and self._channels.get(channel.node) is channel:
            del self._channels[channel.node]
            self._listener.on_disconnected(channel.node)

    def drop(self, channel: "_Channel", reason: str) -> None:
        self._warn(f"dropped a peer connection with {channel.host}: {reason}")
        channel.transport.abort()
        self.on_lost(channel)

    def _identify(self, channel: "_Channel", node: int, envelopes: list[Envelope]) -> None:
        """Check the cluster that a channel names, and make it that node's channel.

        This runs at its first message, and again when an empty node has got a cluster.
        """
        ours, theirs = self._listener.cluster, envelopes[-1].cluster
        current = self._channels.get(node)
        if ours and theirs and theirs != ours:
            if current is channel:  # This node may be the one in the wrong cluster, so tell it.
                self._listener.on_messages(node, envelopes)
            raise BadFrame(
                f"its node {node} belongs to cluster {theirs:016x}, and this node to {ours:016x}; "
                "check --peers and --data"
            )
        if current is not channel:
            if current and current.cluster and not theirs:
                raise BadFrame(f"it is an empty node {node}, and a node {node} is connected")
            self._attach(channel, node)
        channel.cluster = theirs
        self._unidentified.pop(channel, None)

    def _start_transfer(self, channel: "_Channel", greeting: Greeting, rest: bytes) -> None:
        """A transfer holds a snapshot open, so only a connected peer gets one, of each kind."""
        node, peer = greeting.sender, self._channels.get(greeting.sender)
        if rest:
            raise BadFrame("it asked for the state, and then sent more")
        if peer is None or peer.cluster is None:
            raise BadFrame(f"it asked for the state as node {node}, which is not connected")
        if earlier := self._transfers.get(greeting):
            if greeting.purpose not in frames.RESUMABLE.values():
                raise BadFrame(f"it asked for the state as node {node}, which is being sent it")
            earlier.abort()  # The peer has found it dead.
        del self._unidentified[channel]
        self._transfers[greeting] = channel.transport
        self._listener.serve_state(greeting, channel.transport)

    def _drop_silent(self, silent_checks_max: float) -> None:
        self._transfers = {key: it for key, it in self._transfers.items() if not it.is_closing()}
        attached = set(self._channels.values())
        for channel in attached | self._unidentified.keys():
            channel.silent_checks += 1
            if channel.silent_checks <= silent_checks_max:
                continue
            if channel in attached:
                channel.transport.abort()
            else:
                self.drop(channel, "it sent no whole message in time")

    def _warn(self, line: str) -> None:
        """Log at a limited rate, because a misconfigured peer dials ten times a second."""
        now = time.monotonic()
        recent = {said: at for said, at in self._warnings.items() if now - at < _WARNING_PERIOD_S}
        if line not in recent and len(recent) < _WARNINGS_MAX:
            self._warnings = recent | {line: now}
            log.warning(line)

    async def _dial(self, node: int, address: Address) -> None:
        try:
            transport = await self._links.dial(node, address, channel := _Channel(self, node))
        except OSError as error:
            self._report_unreachable(node, f"{address}: {describe_error(error)}")
            return
        if node in self._channels:  # It dialed us in the meantime.
            transport.abort()
        elif not transport.is_closing():
            transport.write(Greeting(frames.MESSAGES, self._id, node).pack())
            self._attach(channel, node)

    def _report_unreachable(self, node: int, problem: str) -> None:
        """Each problem is logged once, until there has been a connection again."""
        if node not in self._channels and self._dial_problems.get(node) != problem:
            self._dial_problems[node] = problem
            log.warning("cannot reach node %d at %s", node, problem)

    def _attach(self, channel: "_Channel", node: int) -> None:
        self._dial_problems.pop(node, None)
        if old := self._channels.get(node):
            old.transport.abort()
            self.on_lost(old)
        self._channels[node] = channel


class _Channel(asyncio.Protocol):
    """One connection on the peer port."""

    def __init__(self, peers: PeerConnections, node: int | None) -> None:
        self._peers = peers
        self.node = node  # None until the other side has said who it is.
        self.cluster: int | None = None  # None until it has sent a message.
        self.silent_checks = 0
        self.level_told = levels.FIRST
        self._has_written = False
        self._greeting = b""
        self._unpacker = frames.Unpacker(frames.FIRST_MESSAGE_BYTES_MAX)

    def write(self, stream: list[bytes]) -> None:
        if not self._has_written:
            # The other side refuses a large first message, so drop those that come before a small
            # one. The protocols send them again.
            stream = list(dropwhile(lambda it: len(it) > frames.FIRST_MESSAGE_BYTES_MAX, stream))
            self._has_written = bool(stream)
        if self.transport.get_write_buffer_size() > _BACKLOG_BYTES_MAX:
            self.transport.abort()
        elif not self.transport.is_closing():
            self.transport.writelines(stream)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.host = (transport.get_extra_info("peername") or "?")[0]
        # With any higher limit, uvloop holds a write until the loop's turn ends. A message would
        # then leave after the log's sync, instead of travelling during it.
        self.transport.set_write_buffer_limits(high=0)
        if self.node is None:
            self._peers.on_accepted(self)

    def connection_lost(self, error: Exception | None) -> None:
        if isinstance(error, TlsError):
            self._peers.drop(self, f"TLS failed: {error}")
        else:
            self._peers.on_lost(self)

    def data_received(self, data: bytes) -> None:
        try:
            if self.node is None:
                data = self._read_greeting(data)
            if self.node is not None:
                envelopes = [frames.decode(_ENVELOPE, body) for body in self._unpacker.feed(data)]
                self._peers.on_messages(self, self.node, envelopes)
        except BadFrame as error:
            self._peers.drop(self, str(error))
        if self.cluster is not None:  # Until it is identified, bytes do not reset its timeout.
            self.silent_checks = 0

    def _read_greeting(self, data: bytes) -> bytes:
        """Returns the bytes that follow the greeting."""
        self._greeting += data
        if self._greeting.startswith(b"\x16\x03"):  # A TLS handshake record.
            raise BadFrame("it uses TLS, and this node has no --tls-cert")
        rest = self._greeting[frames.GREETING.size :]
        if len(self._greeting) >= frames.GREETING.size:
            greeting, self._greeting = Greeting.unpack(self._greeting), b""
            self._peers.on_greeting(self, greeting, rest)
        return rest
