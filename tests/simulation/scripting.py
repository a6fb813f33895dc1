"""Interactive transactions for scripted tests. Keys are text here, and values are numbers."""

import orjson

from kvstore.api import operations as ops
from kvstore.api.operations import Command, Range, Txn, ValueType
from kvstore.transactions.calls import (
    Abort,
    Begin,
    Continue,
    Inspect,
    Mode,
    TransactionId,
    TransactionStep,
)
from kvstore_cluster.waiting import Failure
from tests.simulation.serial import gist

MODES = list(Mode)
LOCKING = [Mode.TWO_PHASE, Mode.TIMESTAMP]
MOMENT_MS = 20  # Enough for any step that waits for nobody, and less than a heartbeat.


def read(key, **options):
    return ops.Get(key.encode(), **options)


def write(key, value=1):
    return ops.Put(key.encode(), b"%d" % value, ValueType.JSON)


def delete(key):
    return ops.Delete(key.encode())


def scan(prefix):
    return ops.List(under(prefix), limit=100)


def append(prefix):
    return ops.Append(prefix.encode(), b"1", ValueType.JSON)


def under(prefix):
    return Range.of_prefix(prefix.encode())


class Asked:
    """A request that has had a moment to be answered."""

    def __init__(self, node, future):
        self._sim, self._future = node.sim, future
        self.waits  # noqa: B018

    @property
    def waits(self):
        return not self._sim.scheduler.run_until(lambda: self._future.done, MOMENT_MS)

    def in_the_end(self):
        self._sim.wait(self._future)
        return self

    @property
    def reply(self):
        assert not self.waits
        return self._future.result

    @property
    def json(self):
        assert not isinstance(self.reply, Failure), self.reply
        return orjson.loads(self.reply.body)

    @property
    def ok(self):
        assert "error" not in self.json, self.json
        return self.json

    @property
    def values(self):
        return [gist(result) for result in self.ok["results"]]

    @property
    def code(self):
        return self.json["error"]["code"]

    @property
    def loss(self):
        """The code of an abort, its key, and the winner."""
        return self.code, self.json["error"]["key"], self.json["error"]["lost_to"]

    def says(self, words):
        return words in self.json["error"]["message"]


class Tx:
    """Making one sends its first step."""

    def __init__(self, node, mode, *operations, **options):
        self.node = node
        self._number = 0
        step = TransactionStep(0, Txn([], list(operations)))
        self.last_call = Begin(node.sim.random.getrandbits(63), Mode(mode), step, **options)
        self.began = self.repeat()

    @property
    def id(self):
        return self.began.ok["id"]

    def do(self, *operations, release=(), commit=False, number=None, conditions=(), **options):
        self._number += 1
        work = Txn(list(conditions), list(operations))
        step = TransactionStep(
            self._number if number is None else number, work, list(release), commit
        )
        self.last_call = Continue(TransactionId.parse(self.id), step)
        return self.repeat(**options)

    def commit(self, *operations, **options):
        return self.do(*operations, commit=True, **options)

    def abort(self):
        return ask(self.node, Abort(TransactionId.parse(self.id)))

    def repeat(self, at=None, **options):
        return ask(at or self.node, self.last_call, **options)


def ask(node, call, timeout_ms=20_000):
    return Asked(node, node.call(call, timeout_ms))


def plain(node, *operations):
    return Asked(node, node.write(Command(Txn([], list(operations))), 20_000))


def stored(node, prefix=""):
    return {key.decode(): value for key, value in plain(node, scan(prefix)).in_the_end().values[0]}


def count_open(node):
    return ask(node, Inspect()).ok["open"]
