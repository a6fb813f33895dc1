"""Clients hop between nodes, and read and write a few session keys.

Each client has a *past*: the writes that it made or read, and all that their writers had in theirs.
A read must show no value that a write in that past replaced, and must lack none of that past that
nobody could have replaced. That is all four session guarantees, and it takes no vector to state.

Half of the writes with a context have an id. They are resent, and copies of them arrive late; yet
each must behave as one write.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from kvstore.sessions.state import Write, id_of, key_of, place_of
from kvstore.sessions.writers import Written
from kvstore_cluster.clocks.vector import covers
from kvstore_cluster.waiting import Failure
from tests.simulation.referee import require
from tests.simulation.volume import EVERYTHING

# All writes to the first send a context, so exactly what each replaces is known.
_CAREFUL, _CARELESS = place_of(b"careful"), place_of(b"careless")
_KEYS = b"a", b"b", b"c"
_PATIENCE_MS = 20_000
_ATTEMPTS_MAX = 3


@dataclass(eq=False)
class _Op:
    write: Write
    past: frozenset
    replaces: frozenset  # Values. With no context, it may replace others too.
    wipes_before: int
    outcome: Written | Failure = Failure.UNKNOWN
    lost: bool = False  # Its only copies may have gone with their disks, so no token waits for it.
    listed_after: int = 0  # If its context is a list's: how many writes had begun by then.
    number: int = 0


@dataclass
class _Memory:
    past: set = field(default_factory=set)
    read: dict = field(default_factory=dict)  # By place: the last read's values and context.


class Sessions:
    def __init__(self, random):
        self._random = random
        self._ops = []
        self._by_value = {}
        self._memories = defaultdict(_Memory)
        self._late_copies = []

    async def step(self, client):
        random, memory = self._random, self._memories[client]
        session = random.choice([_CAREFUL, _CARELESS])
        place = session + random.choice(_KEYS)
        if random.random() < 0.02:  # As it must in the end, if its token counts a lost disk.
            client.vector = {}
            del self._memories[client]
        elif (chance := random.random()) < 0.35:
            await self._get(client, memory, place)
        elif chance < 0.45:
            await self._list(client, memory, session)
        elif chance < 0.48:
            await self._clear_listed(client, memory)
        elif chance < 0.5:
            await self._write(client, memory, Write(_CARELESS))
        elif chance < 0.6:
            await self._write(client, memory, Write(place))
        else:
            ttl_ms = random.choice([0, 0, 0, 0, 50, 1000])
            await self._write(client, memory, Write(place, client.unique(), ttl_ms=ttl_ms))

    async def check(self, client):
        sim = client.sim
        for copy in self._late_copies:
            await copy
        await sim.scheduler.when(lambda: not unsettled(sim), _PATIENCE_MS)
        require(not (problem := unsettled(sim)), "sessions settle", problem)
        node, past = next(iter(sim)).node, set()
        for op in self._ops:
            if isinstance(op.outcome, Written):
                if covers(node.sessions.applied, op.outcome.clock):
                    past |= {op, *op.past}
                else:
                    wipes = sim.disks_lost - op.wipes_before
                    require(wipes >= op.outcome.copies, "durability", f"{op.write} was lost")
        for place in [session + key for session in (_CAREFUL, _CARELESS) for key in _KEYS]:
            values = [version.value for version in node.sessions.get(place)[0]]
            self._saw(_Memory(set(past)), place, values)
        if (window_ms := sim.storage.write_id_ms) < _PATIENCE_MS:
            await sim.scheduler.when(lambda: not _old_tombstones(sim), _PATIENCE_MS + 2 * window_ms)
            require(not (old := _old_tombstones(sim)), "ids are forgotten", f"{old} keep some")

    async def _get(self, client, memory, place):
        if not isinstance(read := await client.read_session(place), Failure):
            self._note_losses(client.sim)
            values = [version.value for version in read.found]
            self._saw(memory, place, values)
            memory.read[place] = frozenset(values), read.context

    async def _list(self, client, memory, session):
        if isinstance(read := await client.read_session(session), Failure):
            return
        self._note_losses(client.sim)
        winners = {session + winner.key: winner.version.value for winner in read.found}
        for place in [session + key for key in _KEYS]:
            if place in winners:
                self._check_shown(memory.past, place, [winners[place]])
            else:
                self._check_missing(memory.past, place, [])
        self._learn(memory, winners.values())  # Only now, as a page is not one snapshot.

    async def _write(self, client, memory, write):
        careful = write.place.startswith(_CAREFUL)
        if careful or (write.place in memory.read and self._random.random() < 0.3):
            replaces, write.context = memory.read.get(write.place, (frozenset(), {}))
        else:
            within = [op.write for op in memory.past if op.write.place.startswith(write.place)]
            replaces = frozenset(earlier.value for earlier in within)
        await self._send(client, memory, write, replaces)

    async def _clear_listed(self, client, memory):
        if not isinstance(read := await client.read_session(_CARELESS), Failure):
            write = Write(_CARELESS, context=read.context)
            await self._send(client, memory, write, frozenset(), listed_after=len(self._ops))

    async def _send(self, client, memory, write, replaces, listed_after=0):
        op = _Op(write, frozenset(memory.past), replaces, client.sim.disks_lost)
        op.listed_after, op.number = listed_after, len(self._ops)
        self._ops.append(op)
        self._by_value[write.value] = op
        if write.context is not None and self._random.random() < 0.5:
            op.outcome = await self._send_copies(client, write)
        else:
            op.outcome = await client.write_session(write)
        if isinstance(op.outcome, Written):
            memory.past.add(op)
            self._note_losses(client.sim)

    async def _send_copies(self, client, write):
        random, sim = self._random, client.sim
        if not (up := [server for server in sim if server.up and server.node.sessions.takes_ids]):
            return Failure.UNAVAILABLE
        error_ms = int(sim.storage.write_id_ms * random.uniform(-0.5, 0.5))
        time_ms = random.choice(up).node.sessions.now_ms + error_ms
        write.id = id_of(write, time_ms, client.unique().decode())
        outcome = Failure.UNAVAILABLE
        for _ in range(_ATTEMPTS_MAX):
            if random.random() < 0.4:
                self._late_copies.append(sim.spawn(self._send_late(sim, write, client.vector)))
                result = Failure.UNKNOWN
            elif isinstance(result := await client.write_session(write), Written):
                return result
            if result is Failure.UNKNOWN:
                outcome = result
        return outcome

    async def _send_late(self, sim, write, token):
        await sim.sleep(self._random.choice([5, 100, 1500]) * self._random.random())
        await self._random.choice(list(sim)).write_session(write, 1000, token)

    def _note_losses(self, sim):
        vectors = [s.member.causal.vector for s in sim if s.up and not s.dismissed]
        disks_lost = sim.disks_lost + bool(sim.changing and sim.changing.dismissed)
        for op in self._ops if disks_lost else ():
            if op.wipes_before < disks_lost and not op.lost:
                known = isinstance(op.outcome, Written)
                op.lost = not (known and any(covers(v, op.outcome.clock) for v in vectors))

    def _saw(self, memory, place, values):
        require(len(set(values)) == len(values), "exactly once", f"{place} has {values}")
        self._learn(memory, values)
        self._check_shown(memory.past, place, values)
        self._check_missing(memory.past, place, values)

    def _learn(self, memory, values):
        for op in map(self._by_value.get, values):
            require(_may_apply(op), "exactly once", f"{op.write} was refused, yet shows")
            memory.past |= {op, *op.past}

    def _check_shown(self, past, place, values):
        stale = [v for v in values if any(v in op.replaces and not op.lost for op in past)]
        require(not stale, "session guarantees", f"{place} shows {stale}, which were replaced")

    def _check_missing(self, past, place, values):
        for op in self._ops:
            write = op.write
            if op in past and write.place == place and write.value not in (None, *values):
                may_go = op.lost or write.ttl_ms or any(_may_replace(o, op) for o in self._ops)
                require(may_go, "session guarantees", f"{key_of(place)} lacks {write.value}")


def unsettled(sim):
    """What still keeps the nodes' sessions from being alike and at rest, if anything."""
    first = next(iter(sim))
    for server in sim:
        causal = server.member.causal
        if not server.node.sessions.applied == causal.vector == first.member.causal.vector:
            return f"{server} has applied other messages than {first} has"
        if len(causal.hold_back) or len(causal.backlog):
            return f"{server} holds back {len(causal.hold_back)} and keeps {len(causal.backlog)}"
    return next((f"{s} differs from {first}" for s in sim if _lasting(s) != _lasting(first)), None)


def _old_tombstones(sim):
    """The nodes that keep an id from before now. One from a clock that was far ahead may stay."""
    return [
        server
        for server in sim
        if server.node.session_apply_loop.state.tombstones.any_due(server.node.sessions.now_ms)
    ]


def _lasting(server):
    """Leaves out versions with a `ttl`, which each node frees in its own time."""
    rows = server.node.session_apply_loop.state.each(EVERYTHING)
    return [(place, v) for place, versions in rows for v in versions if not v.expires_ms]


def _may_apply(op):
    return op.outcome not in (Failure.UNAVAILABLE, Failure.OVERLOADED)


def _may_replace(op, other):
    if op is other or op in other.past or not _may_apply(op):
        return False
    if op.write.context is None:
        return other.write.place.startswith(op.write.place)
    if op.listed_after:
        return other.number < op.listed_after and other.write.place.startswith(op.write.place)
    return other.write.value in op.replaces
