"""Transactions of all modes, and plain writes among them, equal their replay in revision order.

Each that writes also adds one to a receipt of its own. So the final keys tell which of them were
applied, how often, and at which revision, whatever their clients were told.
"""

from collections import Counter

import orjson

from kvstore.api import operations as ops
from kvstore.api.limits import MIB
from kvstore.api.operations import Range, Txn, ValueType
from kvstore.transactions.calls import Abort, Begin, Continue, Mode, TransactionId, TransactionStep
from kvstore_cluster.waiting import Failure
from tests.simulation.client import insist
from tests.simulation.referee import require
from tests.simulation.serial import Run, replay

_PREFIX = b"tx/"
_KEYS = [_PREFIX + b"key/%d" % n for n in range(7)]
_QUEUE, _RECEIPTS = _PREFIX + b"queue/", _PREFIX + b"receipt/"
_ATTEMPTS_MAX = 4
_IDLE_MS = 500  # Clients walk away from some transactions, and the run is short.


class Interactive:
    def __init__(self, random):
        self._random = random
        self._readers = []
        self._writers = {}  # By receipt: all that may have been applied.
        self._newest = 0  # Of the revisions that any client has been told.
        self.commits = Counter()  # By mode.
        self.aborts = []  # The mode and the message of each.

    async def step(self, client):
        receipt, storage = _RECEIPTS + client.unique(), client.sim.storage
        self._keeps_history = storage.history_ms and storage.history_bytes_max >= MIB
        if self._random.random() < 0.2:
            await self._write_plainly(client, receipt)
        else:
            await self._transact(client, receipt, self._random.choice(list(Mode)))

    async def check(self, client):
        entries = {e["key"].encode(): e for e in await insist(lambda: client.list(_PREFIX))}
        for key, entry in entries.items():
            if key.startswith(_RECEIPTS):
                require(key in self._writers, "aborts", f"{key} was refused, and yet applied")
                require(entry["value"] == 1, "exactly once", f"{key} was applied again")
        for receipt, run in self._writers.items():
            revision = entries[receipt]["revision"] if receipt in entries else 0
            require(run.revision in (0, revision), "durability", f"{run} is at {revision}")
            run.revision = revision
        keys = replay([*self._readers, *(run for run in self._writers.values() if run.revision)])
        stored = {key: entry["value"] for key, entry in entries.items()}
        require(keys == stored, "serializability", f"the keys are {stored}, not {keys}")

    async def _write_plainly(self, client, receipt):
        work = [self._operation(writes=True), self._operation(writes=True), ops.Add(receipt, 1)]
        self._writers[receipt] = run = Run(receipt.decode(), work, wrote=True)
        reply = await client.write(Txn([], work))
        if reply is Failure.UNAVAILABLE:
            del self._writers[receipt]
        elif reply is not Failure.UNKNOWN:
            self._committed(run, reply, "plain")

    async def _transact(self, client, receipt, mode):
        random, newest = self._random, self._newest
        run = Run(receipt.decode(), wrote=random.random() < 0.7)
        *steps, last = self._plan(mode, receipt if run.wrote else None)
        name = None
        for step in steps:
            call = Continue(name, step) if name else self._begin(mode, step)
            reply = await self._settle(client, call)
            if isinstance(reply, Failure) or reply.status != 200:
                return self._aborted(reply, mode)
            body = orjson.loads(reply.body)
            name = name or TransactionId.parse(body["id"])
            run.operations += step.work.then
            run.results += body["results"]
        if random.random() < 0.05:
            return await client.call(Abort(name))
        run.operations += last.work.then
        await self._commit(client, Continue(name, last), run, receipt, mode)
        stale = (run.revision or run in self._readers[-1:]) and run.revision < newest
        require(not stale, "strictness", f"{run} began after revision {newest}")

    async def _commit(self, client, commit, run, receipt, mode):
        random = self._random
        if run.wrote:
            self._writers[receipt] = run
        racing = random.random() < 0.1 and await self._race_with_abort(client, commit)
        reply = racing or await self._settle(client, commit)
        if reply is Failure.UNKNOWN:
            return
        if reply is Failure.UNAVAILABLE or reply.status != 200:
            self._writers.pop(receipt, None)
            self._aborted(reply, mode)
            return
        self._committed(run, reply, mode)
        if run.wrote and random.random() < 0.2:
            again = await self._settle(client, commit)
            same = isinstance(again, Failure) or again.body == reply.body
            require(same, "repeated commit", f"it was told {reply}, then {again}")

    async def _race_with_abort(self, client, commit):
        """Abort while a commit is on its way. An abort that succeeds overrules the commit's 504."""
        sent = client.spawn(self._settle(client, commit))
        abort, reply = await client.call(Abort(commit.transaction)), await sent
        if isinstance(abort, Failure) or not orjson.loads(abort.body).get("aborted"):
            return reply
        committed = not isinstance(reply, Failure) and reply.status == 200
        wrote = committed and ops.may_write(commit.step.work)
        require(not wrote, "aborts", f"{commit} was aborted, and yet told {reply}")
        return reply if committed else Failure.UNAVAILABLE

    async def _settle(self, client, call):
        """The call's `Reply`; or UNAVAILABLE if it never takes effect, UNKNOWN if it may."""
        outcome = Failure.UNAVAILABLE
        for _ in range(_ATTEMPTS_MAX):
            reply = await client.call(call)
            status = None if isinstance(reply, Failure) else reply.status
            if reply is Failure.UNKNOWN or status == 504:
                outcome = Failure.UNKNOWN
            elif status == 503 and outcome is Failure.UNAVAILABLE:
                break  # Take it at its word.
            elif status not in (None, 429, 503):
                return reply
        return outcome

    def _committed(self, run, reply, mode):
        require(reply.status == 200, "valid requests", f"{run} was told {reply}")
        body = orjson.loads(reply.body)
        run.results += body["results"]
        run.revision = body["revision"]
        self._newest = max(self._newest, run.revision)
        self.commits[mode] += 1
        if not run.wrote:
            self._readers.append(run)

    def _aborted(self, reply, mode):
        if not isinstance(reply, Failure):
            message = orjson.loads(reply.body)["error"]["message"]
            meant = "after a release" in message or "read before you append" in message
            require(reply.status == 409 or meant, "valid requests", f"it was told {reply}")
            self.aborts.append((mode, message))

    def _begin(self, mode, step):
        random = self._random
        up_front = mode is Mode.TWO_PHASE and random.random() < 0.4
        shared, exclusive = [[self._span() for _ in range(up_front)] for _ in range(2)]
        return Begin(random.getrandbits(63), mode, step, shared, exclusive, None, _IDLE_MS)

    def _plan(self, mode, receipt):
        random, writes = self._random, receipt is not None
        works = [
            [self._operation(writes) for _ in range(random.randint(0, 2))]
            for _ in range(random.randint(2, 4))
        ]
        releases = [[] for _ in works]
        if mode is Mode.TWO_PHASE and random.random() < 0.4:
            works[-1] = []
            earlier = [operation for work in works for operation in work]
            if not any(isinstance(operation, ops.DeleteRange) for operation in earlier):
                written = {
                    op.key for op in earlier if isinstance(op, ops.Put | ops.Add | ops.Delete)
                }
                unwritten = [key for key in _KEYS if key not in written]
                releases[-2] = unwritten if written else [Range(_KEYS[0], _QUEUE)]
        if receipt:
            random.choice(works[:-1] if releases[-2] else works).append(ops.Add(receipt, 1))
        return [
            TransactionStep(number, Txn([], work), release, commit=number == len(works) - 1)
            for number, (work, release) in enumerate(zip(works, releases, strict=True))
        ]

    def _operation(self, writes):
        random = self._random
        key, value = random.choice(_KEYS), b"%d" % random.getrandbits(32)
        span = self._range() if random.random() < 0.8 else Range.of_prefix(_QUEUE)
        if not writes or random.random() < 0.5:
            return self._read(key, span)
        choices = [
            ops.Put(key, value, ValueType.JSON),
            ops.Add(key, 1),
            ops.Delete(key),
            ops.DeleteRange(span),
            ops.Append(_QUEUE, value, ValueType.JSON),
        ]
        return random.choices(choices, weights=[4, 2, 2, 1, 2])[0]

    def _read(self, key, span):
        random = self._random
        for_update, reverse, keys_only = (random.random() < 0.25 for _ in range(3))
        limit = random.choice([1, 9])
        condition = random.choice(
            [
                ops.KeyCondition(key, exists=True),
                ops.KeyCondition(key, revision=0),
                ops.KeyCondition(key, equals=(b"1", ValueType.JSON)),
                ops.KeyCondition(key, at_least=1 << 31),
                ops.KeyCondition(key, at_most=1 << 31),
                ops.RangeCondition(span, count_at_most=random.randint(0, 2)),
                ops.Compare(random.choice([key, span]), ops.Field.VERSION, ops.Relation.EQUAL, 0),
            ]
        )
        if self._keeps_history and random.random() < 0.15:
            condition = ops.RangeCondition(self._range(), unchanged_since=self._newest)
        choices = [
            ops.Get(key, for_update=for_update),
            ops.List(span, limit, reverse, keys_only, for_update=for_update),
            ops.List(span, limit, count_only=True),
            ops.Scan(random.choice([key, span]), limit, reverse),
            Txn([condition], [], []),
        ]
        return random.choices(choices, weights=[4, 3, 3, 1, 4])[0]

    def _span(self):
        return self._range() if self._random.random() < 0.3 else self._random.choice(_KEYS)

    def _range(self):
        return Range(*sorted(self._random.choices(_KEYS, k=2)))
