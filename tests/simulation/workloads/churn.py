"""A request is charged for the keys that it skips, and never for what a node has yet to flush."""

from kvstore.api import operations as ops
from kvstore.api.operations import Range, Txn, ValueType
from kvstore_cluster.waiting import Failure
from tests.simulation.referee import require

WORK_ROWS_MAX = 1500  # The limit in a random run.

_KEYS = Range.of_prefix(b"churn/")
_FILL = [ops.Put(b"churn/%02d" % n, b"", ValueType.TEXT) for n in range(40)]
_LISTS = [ops.List(_KEYS, limit=1)] * 40
_COUNT = ops.Add(b"churned", 1)
_REQUESTS = [
    (Txn([], _FILL), 200),
    (ops.DeleteRange(_KEYS), 200),
    (Txn([], [*_LISTS, _COUNT]), 200),  # Whatever it skips is in some overlays, and not in others.
    (Txn([], [*_FILL, ops.DeleteRange(_KEYS), *_LISTS, _COUNT]), 413),  # It skips its own deletes.
]


class Churn:
    def __init__(self, random):
        self._random = random

    async def step(self, client):
        request, status = self._random.choices(_REQUESTS, weights=[2, 2, 2, 1])[0]
        if not isinstance(reply := await client.write(request), Failure):
            require(reply.status == status, "bounded work", f"{status} was due, not {reply}")
        await client.sim.sleep(100)

    async def check(self, client):
        """The referee compares the nodes."""
