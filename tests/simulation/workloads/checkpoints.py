"""Clients write keys and sessions, and take checkpoints at any node.

Each cut is compared with what the nodes were handed by the network. Each checkpoint is opened as a
restore would open it, and must hold the writes that were acknowledged before it began.
"""

from collections import Counter
from typing import NamedTuple

from kvstore.api.operations import Put, ValueType
from kvstore.backup import checkpoint
from kvstore.backup.manifest import Manifest
from kvstore.sessions.state import SessionState, Write, place_of
from kvstore.state.state import State
from kvstore_cluster.clocks.vector import covers
from kvstore_cluster.messages import Gossip, Marker
from kvstore_cluster.sim.scheduler import Future
from kvstore_cluster.snapshot import Cut
from kvstore_cluster.waiting import Failure
from tests.simulation.client import insist
from tests.simulation.referee import require

_SESSION = place_of(b"checkpoints")


class Opened(NamedTuple):
    manifest: Manifest
    keys: State
    sessions: SessionState
    snapshot: object  # Of the keys.


class Checkpoints:
    def __init__(self, random):
        self._random = random
        self._keys = []  # Those acknowledged.
        self._places = {}  # Likewise, each with its write's clock and the disks lost by then.

    async def step(self, client):
        sim, chance = client.sim, self._random.random()
        if chance < 0.15:
            await self._take_and_check(sim)
        elif chance < 0.3:
            key = b"checkpoints/" + client.unique()
            if not isinstance(await client.write(Put(key, b"", ValueType.BYTES)), Failure):
                self._keys.append(key)
        else:
            place, disks_lost = _SESSION + client.unique(), sim.disks_lost
            written = await self._random.choice(list(sim)).write_session(Write(place, b"v"), 1000)
            if not isinstance(written, Failure):
                self._places[place] = written.clock, disks_lost

    async def check(self, client):
        await insist(lambda: self._take_and_check(client.sim))

    async def _take_and_check(self, sim):
        keys, places, disks = list(self._keys), dict(self._places), _disks(sim)
        vectors = {server.id: server.member.causal.vector for server in sim if server.up}
        opened = await take(self._random.choice(list(sim)), 6 * sim.timers.timeout_ms)
        if isinstance(opened, Failure):
            return opened
        manifest, now = opened.manifest, _disks(sim)
        kept = [n.id for n in manifest.nodes if n.id in vectors and now[n.id] is disks[n.id]]
        everyone = not manifest.left_out and not any(server.dismissed for server in sim)
        for key in keys:
            require(opened.keys.keys.head(key, 0), "complete checkpoint", f"it lacks {key}")
        for place, (clock, disks_lost) in places.items():
            safe = everyone and disks_lost == sim.disks_lost
            if safe or any(covers(vectors[node], clock) for node in kept):
                found = opened.sessions.versions(place)
                require(found, "complete checkpoint", f"{manifest} lacks {place}")
        return opened


def take(server, timeout_ms=5000):
    """What `kvstore.server.backups` does in real life. The result is `Opened`, or a `Failure`."""

    async def handle(service):
        deadline_ms = server.clock.monotonic_ms + timeout_ms
        began_ms = server.member.context.clock_ms
        server.member.read_index.wait(deadline_ms, barrier := Future())
        server.wake()
        if failure := await barrier:
            return failure
        is_flushed = checkpoint.flushed(server.node)
        while server.clock.monotonic_ms < deadline_ms:
            if is_flushed() and (opened := await _attempt(server, began_ms)):
                return opened
            await server.process.sleep(20)
        return Failure.UNAVAILABLE

    return server.serve(handle, if_lost=Failure.UNAVAILABLE)


async def _attempt(server, began_ms):
    machines = server.sim.machines
    taps = {node: _Tap(other.member) for node, other in machines.items() if other.up}
    ordered, sessions = server.ordered.snapshot, server.sessions.snapshot
    attempt = checkpoint.Attempt(server.node, ordered, sessions, waiter := Future())
    taps[server.id].begin(cut_id := next(reversed(server.member.snapshots._recordings)))
    server.wake()
    cut = await waiter
    for tap in taps.values():
        tap.remove()
    if isinstance(cut, Cut):
        same = [n for n in cut.records if n in taps and taps[n].is_on(machines[n])]
        _check_cut(cut, cut_id, {node: taps[node] for node in same})
    if not (taken := attempt.finish(cut, began_ms)):
        return None
    state = SessionState(sessions)
    for message in taken.messages:
        causes = message.clock | {message.sender: message.count - 1}
        require(covers(state.saved.vector, causes), "causal order", f"{message} comes too soon")
        for _ in state.apply(message):
            pass
    return Opened(taken.manifest, State(ordered), state, ordered)


class _Tap:
    """Notes, for each cut, the messages that reach a node between its record and each marker."""

    def __init__(self, member):
        self._member = member
        self.slot = member.log.hard_state.disk
        self.crossing = {}  # By cut.
        self._open = {}  # By cut: the peers that the node could hear, until their marker comes.
        if "receive" not in vars(member):
            member.taps, receive = [], member.receive

            def tapped(node, envelope):
                if envelope.cluster == member.log.hard_state.cluster:
                    for tap in member.taps:
                        tap._see(node, envelope.message)
                receive(node, envelope)

            member.receive = tapped
        member.taps.append(self)

    def is_on(self, server):
        return server.up and server.member is self._member

    def remove(self):
        self._member.taps.remove(self)

    def begin(self, cut):
        self.crossing[cut] = []
        self._open[cut] = set(filter(self._member.detector.hears, self._member.context.peers))

    def _see(self, node, message):
        if isinstance(message, Marker):
            if message.cut not in self._open:
                self.begin(message.cut)
            self._open[message.cut].discard(node)
        elif isinstance(message, Gossip):
            for cut, channels in self._open.items():
                if node in channels:
                    self.crossing[cut] += [(node, m.sender, m.count) for m in message.messages]


def _check_cut(cut, cut_id, taps):
    for node, record in cut.records.items():
        vector, held = record.received
        in_channels = Counter(name for names in record.channels.values() for name in names)
        for sender, count in in_channels:
            in_state = count <= vector.get(sender, 0) or (sender, count) in held
            places = in_channels[sender, count] + in_state
            require(places == 1, "consistent cut", f"node {node} has {sender}-{count} twice")
        for peer, sender, count in taps[node].crossing[cut_id] if node in taps else ():
            found = count <= vector.get(sender, 0) or (sender, count) in (*held, *in_channels)
            detail = f"{sender}-{count}, from node {peer} to node {node}, is nowhere"
            require(found or peer not in cut.records, "consistent cut", detail)
        for origin, tap in taps.items():
            sent = cut.records[origin].received[0].get(tap.slot, 0)
            later = [
                count
                for sender, count in (*vector.items(), *held, *in_channels)
                if sender == tap.slot == tap._member.log.hard_state.disk and count > sent
            ]
            detail = f"node {node} has {later}, which node {origin} sent after its record"
            require(not later, "consistent cut", detail)


def _disks(sim):
    return {node: server.sessions for node, server in sim.machines.items()}
