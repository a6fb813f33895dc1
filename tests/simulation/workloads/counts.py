"""A range's count is right on every node and at every revision, however each has segmented it.

Each write keeps a tally of the keys beside them, which the counts must match.
"""

from kvstore.api import operations as ops
from kvstore.api.errors import ReplyForgotten
from kvstore.api.operations import Range, Txn, ValueType
from kvstore_cluster.waiting import Failure
from tests.simulation.client import insist
from tests.simulation.referee import require

SEGMENT_KEYS = 2  # In a random run.

_ALL = Range.of_prefix(b"counted/")
_TALLY = b"tally"


class Counts:
    def __init__(self, random):
        self._random = random
        self._keys = [_key(number) for number in range(30)]

    async def step(self, client):
        random = self._random
        if random.random() < 0.5:
            change = random.choice([_create, _create, _delete])
            writes = [change(key) for key in random.sample(self._keys, random.choice([1, 3, 12]))]
            reply = await client.write(Txn([], [*writes, *self._reads(None)]))
        else:
            past = max(0, client.token - random.choice([0, 1, 5, 50])) or None
            reply = await client.read(Txn([], self._reads(random.choice([None, past]))))
        if not (isinstance(reply, Failure) or _is_trimmed_away(reply, client.sim.storage)):
            _check(reply)

    async def check(self, client):
        _check(await insist(lambda: client.read(Txn([], self._reads(None)))))

    def _reads(self, revision):
        middle = self._random.choice(self._keys)
        return [
            ops.Get(_TALLY, revision),
            ops.List(_ALL, 100, keys_only=True, revision=revision),
            ops.List(Range(_ALL.start, middle), 1, count_only=True, revision=revision),
            ops.List(Range(middle, _ALL.end), 1, count_only=True, revision=revision),
        ]


def _key(number):
    """Short keys, and long ones that differ early or only at their very end."""
    early, late = b"counted/%02d" % number, b"counted/15".ljust(4094, b"k") + b"%02d" % number
    return {3: early.ljust(581, b"k"), 4: late}.get(number % 5, early)


def _create(key):
    writes = [ops.Put(key, b"", ValueType.TEXT), ops.Add(_TALLY, 1)]
    return Txn([ops.KeyCondition(key, exists=False)], writes, [])


def _delete(key):
    return Txn([ops.KeyCondition(key, exists=True)], [ops.Delete(key), ops.Add(_TALLY, -1)], [])


def _is_trimmed_away(reply, storage):
    """A repeat's large reply is rebuilt from the history, and some runs keep almost none."""
    is_forgotten = getattr(reply.result, "code", None) == ReplyForgotten.code
    return is_forgotten and min(storage.history_ms, storage.history_bytes_max) < 1000


def _check(reply):
    require(reply.status == 200, "counts", reply)
    *_, tally, listed, low, high = reply.result.results
    expected = int(tally.record.value) if tally.record else 0
    found = len(listed.records), low.count + high.count
    require(found == (expected, expected), "counts", f"listed and counted {found} of {expected}")
