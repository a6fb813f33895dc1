"""Puts, compare-and-sets and gets of one key are linearizable.

Every value is unique and revisions name the order of writes, so no search for an order is needed:
each operation must land at or after all those that had finished when it began.
"""

from kvstore.api.operations import KeyCondition, Put, ValueType
from kvstore_cluster.waiting import Failure
from tests.simulation.client import insist
from tests.simulation.referee import require

_KEY = b"register"


class Register:
    def __init__(self, random):
        self._random = random
        self._latest = 0  # The highest revision of the key that a finished operation has shown.
        self._values = {0: None}  # By revision.
        self._revisions = {None: 0}  # By value.
        self._refused = []
        self._swaps = []  # The revision that each one expected, and the one it made.

    async def step(self, client):
        await self._random.choice([self._put, self._swap, self._get, self._get_causally])(client)

    async def check(self, client):
        self._saw_record(await insist(lambda: client.get(_KEY)), self._latest, "durability")
        for value in self._refused:
            require(value not in self._revisions, "exactly once", f"refused {value} was read")
        for expected, made in self._swaps:
            between = [revision for revision in self._values if expected < revision < made]
            require(not between, "conditions", f"revision {made} overwrote {between} unseen")

    async def _put(self, client, conditions=()):
        value, floor = client.unique(), self._latest
        reply = await client.write(Put(_KEY, value, ValueType.TEXT), conditions)
        if reply is Failure.UNKNOWN:
            return None
        if reply is Failure.UNAVAILABLE or (conditions and reply.status == 412):
            self._refused.append(value)
            return None
        self._saw(reply.revision, value, floor + 1, "linearizable writes")
        return reply.revision

    async def _swap(self, client):
        expected = self._latest
        if made := await self._put(client, (KeyCondition(_KEY, revision=expected),)):
            self._swaps.append((expected, made))

    async def _get(self, client):
        floor = self._latest
        self._saw_record(await client.get(_KEY), floor, "linearizable reads")

    async def _get_causally(self, client):
        floor = max(revision for revision in self._values if revision <= client.token)
        self._saw_record(await client.get(_KEY, causal=True), floor, "causal reads")

    def _saw_record(self, record, floor, promise):
        if record is None:
            self._saw(0, None, floor, promise)
        elif not isinstance(record, Failure):
            self._saw(record.revision, record.value, floor, promise)

    def _saw(self, revision, value, floor, promise):
        require(revision >= floor, promise, f"got revision {revision}, not {floor} or later")
        known = self._values.setdefault(revision, value)
        require(known == value, "agreement", f"revision {revision} is {known} and {value}")
        first = self._revisions.setdefault(value, revision)
        require(first == revision, "exactly once", f"{value} is at {first} and at {revision}")
        self._latest = max(self._latest, revision)
