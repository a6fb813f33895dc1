"""Appends, alone and in batches, leave a trace each. So a list shows the fate of every one."""

from kvstore.api.operations import Append, Batch, Delete, Put, ValueType
from kvstore_cluster.waiting import Failure
from tests.simulation.client import insist
from tests.simulation.referee import require

_PREFIX = b"journal/"


class Journal:
    def __init__(self, random):
        self._random = random
        self._acknowledged = set()
        self._refused = set()
        self._longest = []

    async def step(self, client):
        if self._random.random() < 0.2:
            due = set(self._acknowledged)
            self._saw(await client.list(_PREFIX), due, "linearizable reads")
            return
        lines = [client.unique() for _ in range(self._random.choice([1, 1, 3]))]
        appends = [Append(_PREFIX, line, ValueType.TEXT) for line in lines]
        reply = await client.write(Batch(appends + self._litter()) if lines[1:] else appends[0])
        if reply is Failure.UNAVAILABLE:
            self._refused.update(lines)
        elif reply is not Failure.UNKNOWN:
            self._acknowledged.update(lines)

    async def check(self, client):
        self._saw(await insist(lambda: client.list(_PREFIX)), self._acknowledged, "durability")

    def _litter(self):
        """Keys that come and go, to give trimming some deletes."""
        made, gone = (b"litter/%d" % self._random.randrange(3) for _ in range(2))
        return [Put(made, bytes(self._random.randrange(300)), ValueType.BYTES), Delete(gone)]

    def _saw(self, entries, due, promise):
        if isinstance(entries, Failure):
            return
        lines = [entry["value"].encode() for entry in entries]
        missing, refused = sorted(due.difference(lines)), sorted(self._refused.intersection(lines))
        require(not missing, promise, f"the journal lacks {missing}")
        require(not refused, "exactly once", f"the journal has {refused}, which were refused")
        require(len(set(lines)) == len(lines), "exactly once", "the journal has a line twice")
        shorter, self._longest = sorted([lines, self._longest], key=len)
        require(self._longest[: len(shorter)] == shorter, "agreement", "the journal was rewritten")
