"""State transfer, for a node that is too far behind for the log: Raft's InstallSnapshot.

The node asks a peer for it. The ordered keys are replaced by the peer's, and the sessions are
merged with the peer's. `peers.state_stream` carries the rows.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, closing

from kvstore.api.addresses import Address
from kvstore.node.node import Node
from kvstore.server.disk.volume import DiskVolume, Parts
from kvstore.server.peers import frames, resumable, state_stream
from kvstore.server.peers.frames import Greeting
from kvstore.server.peers.links import PeerLinks
from kvstore.server.peers.state_stream import BadTransfer, Connection, state_frames
from kvstore.sessions.merge import Merge
from kvstore.storage.writer import decode_chunk, encode_chunk
from kvstore_cluster import lanes

log = logging.getLogger("kvstore")


class StateTransfer:
    def __init__(
        self,
        addresses: Callable[[], dict[int, Address]],
        links: PeerLinks,
        node: Node,
        ordered: DiskVolume,
        sessions: DiskVolume,
    ) -> None:
        self._addresses = addresses
        self._links = links
        self._node = node
        self._ordered = ordered
        self._sessions = sessions
        self._sender = resumable.Sender(node.member.timers.bulk_bytes_min)

    async def fetch(self, volume: DiskVolume, peer: int) -> None:
        if volume is self._ordered:
            await self._copy_keys(peer)
        else:
            await self._merge_sessions(peer)

    async def _copy_keys(self, peer: int) -> None:
        log.info("too far behind for the log: copying the state of node %d", peer)
        if await self._ordered.replace(self._receive(frames.STATE, peer)):
            log.info("copied the state, at revision %d", self._node.state.revision)

    async def _merge_sessions(self, peer: int) -> None:
        log.info("too far behind on sessions: merging with those of node %d", peer)
        sessions, parts = self._sessions, self._receive(frames.SESSIONS, peer)
        # The merge holds a snapshot of our own, so it begins once all of theirs has arrived.
        async with aclosing(sessions.spool().drain(_chunks(parts), all_first=True)) as theirs:
            first = await anext(theirs, None)
            async with sessions.pinned():
                with (
                    closing(sessions.database.snapshot()) as ours,
                    self._node.session_apply_loop.merging(ours) as merge,
                ):
                    if await sessions.replace(_merged(merge, first, theirs)):
                        log.info("merged the sessions")

    async def serve(self, greeting: Greeting, transport: asyncio.Transport) -> None:
        of_keys = greeting.purpose in (frames.STATE, frames.RESUMABLE[frames.STATE])
        volume = self._ordered if of_keys else self._sessions
        pieces = volume.spool().drain(self._frames(volume))
        if greeting.purpose not in frames.RESUMABLE.values():
            sent: bool | None = await state_stream.send_state(pieces, transport)
        elif (sent := await self._sender.serve(greeting, transport, pieces)) is None:
            return
        outcome = "sent the %s to node %d" if sent else "could not send the %s to node %d"
        log.info(outcome, "state" if of_keys else "sessions", greeting.sender)

    async def _frames(self, volume: DiskVolume) -> AsyncGenerator[bytes, None]:
        cluster = self._node.member.cluster
        async with volume.pinned(), aclosing(state_frames(volume.database, cluster)) as pieces:
            async for piece in pieces:
                yield piece

    def _receive(self, purpose: bytes, peer: int) -> Parts:
        member = self._node.member
        heard = [it.membership.level for it in member.detector.in_touch().values()]
        can_resume = max([member.level, *heard]) >= lanes.LEVEL  # An empty log has no level yet.
        greeting = Greeting(frames.RESUMABLE[purpose] if can_resume else purpose, member.id, peer)

        async def dial() -> Connection:
            if (address := self._addresses().get(peer)) is None:
                raise BadTransfer("its address is not known here; name it in --peers")
            return await state_stream.connect(self._links, address, greeting)

        def has_rival() -> bool:
            source = member.state_source if purpose == frames.STATE else member.causal.merge_source
            return source not in (None, peer) and not member.detector.hears(peer)

        stream = (
            resumable.receive(dial, has_rival) if can_resume else state_stream.receive_plain(dial)
        )
        return state_stream.receive_state(stream, member.cluster)


async def _chunks(parts: Parts) -> AsyncGenerator[bytes, None]:
    """Without the totals, which a merge cannot use. It ends without an error only if they came."""
    async with aclosing(parts):
        async for part in parts:
            if isinstance(part, bytes):
                yield part


async def _merged(merge: Merge, chunk: bytes | None, rest: AsyncGenerator[bytes, None]) -> Parts:
    while True:
        for changes in merge.feed(*decode_chunk(chunk)) if chunk else merge.finish():
            for table, rows in changes.items():
                yield encode_chunk(table, dict(rows.items()))
        if not chunk:
            return
        chunk = await anext(rest, None)
