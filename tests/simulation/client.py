"""A client that sends each request to any node, and knows no more than its replies tell it."""

import orjson

from kvstore.api.operations import Command, List, Range
from kvstore.sessions.state import key_of, session_of
from kvstore.state.results import Branch
from kvstore_cluster.waiting import Failure

_ATTEMPTS_MAX = 4


class Client:
    def __init__(self, sim, name):
        self._sim = sim
        self._name = name
        self._count = 0
        self.spawn = sim.spawn
        self.token = 0  # The highest revision it has seen.
        self.vector = {}  # The sessions' part of its token.

    @property
    def sim(self):
        return self._sim

    def unique(self):
        self._count += 1
        return b"%s.%d" % (self._name.encode(), self._count)

    async def write(self, action, conditions=()):
        """A `Reply`; or UNAVAILABLE if the write never applies, UNKNOWN if it may, once.

        Half of all writes carry an idempotency key. Those are retried, and sometimes repeated even
        after a reply, as if it had been lost.
        """
        random = self._sim.random
        keyed = random.random() < 0.5
        command = Command(action, self.unique() if keyed else b"", conditions)
        outcome = Failure.UNAVAILABLE
        for _ in range(_ATTEMPTS_MAX if keyed else 1):
            result = await self._ask(command, lambda server, ms: server.write(command, ms))
            if not isinstance(result, Failure):
                if not keyed or random.random() < 0.8:
                    self.token = max(self.token, result.revision)
                    return result
                result = Failure.UNKNOWN
            if result is Failure.UNKNOWN:
                outcome = result
        return outcome

    def call(self, call):
        """One attempt at a call about an interactive transaction: a `Reply`, or a `Failure`."""
        return self._ask(call, lambda server, ms: server.call(call, ms))

    async def get(self, key, causal=False):
        """The key's `Record`, None, or a `Failure`."""
        record = await self._read(f"get {key}", lambda s, context: s.keys.get(context, key), causal)
        if record and not isinstance(record, Failure):
            self.token = max(self.token, record.revision)
        return record

    def read(self, txn):
        """The `Reply` to a transaction that writes nothing, or a `Failure`."""
        return self._read(txn, lambda service, context: service.keys.read(context, txn), False)

    async def list(self, prefix, causal=False):
        """The entries under a prefix, as JSON, or a `Failure`."""
        listing = List(Range.of_prefix(prefix), limit=10_000)

        async def look(service, context):
            outcome = await service.keys.read(context, listing)
            if outcome.succeeded:
                outcome.result = Branch([outcome.result])
            return outcome

        if isinstance(reply := await self._read(f"list {prefix}", look, causal), Failure):
            return reply
        self.token = max(self.token, reply.revision)
        return orjson.loads(reply.body)["results"][0]["entries"]

    async def write_session(self, write):
        """One attempt: a `Written`, or a `Failure`."""
        written = await self._ask(write, lambda s, ms: s.write_session(write, ms, self.vector))
        if not isinstance(written, Failure):
            self.vector = written.clock
        return written

    async def read_session(self, place):
        """A `SessionRead` of a key's versions, or of a whole session's winners; or a `Failure`."""

        def look(service, context):
            if key_of(place):
                return service.sessions.get(context, place, self.vector)
            return service.sessions.list_keys(context, session_of(place), None, 100, self.vector)

        if not isinstance(read := await self._read("sessions", look, causal=False), Failure):
            self.vector = read.shown
        return read

    def _read(self, what, look, causal):
        token = self.token if causal else None
        return self._ask((what, token), lambda server, ms: server.read(look, ms, token))

    async def _ask(self, what, request):
        sim = self._sim
        server = sim.random.choice(list(sim))
        result = await request(server, sim.timers.timeout_ms * sim.random.choice([0.2, 1, 2, 6]))
        if sim.tracing:
            sim.record(f"{self._name} asked {server}: {what} -> {result}")
        return result


async def insist(read):
    """Repeat a read until it is answered."""
    while isinstance(result := await read(), Failure):
        pass
    return result
