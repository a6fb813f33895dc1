"""State transfer, for a node that is too far behind for the log: Raft's InstallSnapshot.

The node asks a peer for it. The ordered keys are replaced by the peer's, and the sessions are
merged with the peer's. `peers.state_stream` carries the rows.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing, closing

from kvstore.api.addresses import Address
from kvstore.node.node import Node
from kvstore.server.disk.volume import DiskVolume, Parts
from kvstore.server.peers import frames
from kvstore.server.peers.frames import Greeting
from kvstore.server.peers.links import PeerLinks
from kvstore.server.peers.state_stream import BadTransfer, receive_state, send_state
from kvstore.sessions.merge import Merge
from kvstore.storage.writer import decode_chunk, encode_chunk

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
        with (
            closing(self._sessions.database.snapshot()) as ours,
            self._node.session_apply_loop.merging(ours) as merge,
        ):
            if await self._sessions.replace(_merged(merge, self._receive(frames.SESSIONS, peer))):
                log.info("merged the sessions")

    async def serve(self, greeting: Greeting, transport: asyncio.Transport) -> None:
        of_keys = greeting.purpose == frames.STATE
        database = (self._ordered if of_keys else self._sessions).database
        sent = await send_state(database, self._node.member.cluster, transport)
        outcome = "sent the %s to node %d" if sent else "could not send the %s to node %d"
        log.info(outcome, "state" if of_keys else "sessions", greeting.sender)

    def _receive(self, purpose: bytes, peer: int) -> Parts:
        greeting = Greeting(purpose, self._node.member.id, peer)
        if (address := self._addresses().get(peer)) is None:
            raise BadTransfer("its address is not known here; name it in --peers")
        return receive_state(self._links, address, greeting, self._node.member.cluster)


async def _merged(merge: Merge, theirs: Parts) -> Parts:
    async with aclosing(theirs):
        async for part in theirs:
            # Each part is a chunk of rows, except the last, which is the totals.
            merged = merge.feed(*decode_chunk(part)) if isinstance(part, bytes) else merge.finish()
            for changes in merged:
                for table, rows in changes.items():
                    yield encode_chunk(table, dict(rows.items()))
