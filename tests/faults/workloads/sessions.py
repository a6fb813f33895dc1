"""Clients that carry their tokens from node to node get the session guarantees, and nodes converge.

A write can be lost only with as many disks as it said that it was on, its own node's among them.
"""

from contextlib import suppress

from kvstore.api.errors import KeyNotFound, Unavailable
from tests.checkers import sessions
from tests.faults.history import Violation
from tests.faults.workloads.base import FINAL, ONCE, Workload

DISK_LOST = "disk lost"
_KEYS = "a", "b", "c", "d", "e", "f"
_PATH = "/v1/sessions/sessions/"


class Sessions(Workload):
    """Only over HTTP: the library resends writes, which may rightly bring an old value back."""

    name = "sessions"
    kinds = "read", "write"
    styles = ONCE, ONCE, ONCE, ONCE

    async def step(self, client):
        key = self.rng.choice(_KEYS)
        if self.rng.random() < 0.65:
            await self._read(client, key)
            return
        with client.call("write", key, client.unique()) as op:
            op.result = await client.db.request("PUT", _PATH + key, op.value, _token(client))

    async def conclude(self, client):
        for earlier in self.clients:  # Each token must be served, and with all that it covers.
            client.name, client.db.token = earlier.name, earlier.db.token
            for key in _KEYS:
                await self.insist(client, self._read, key, "last read")
        client.name = FINAL
        for key in _KEYS:
            await self.insist(client, self._compare, key)

    def judge(self, operations):
        losses = [op for op in self.history if op.kind == DISK_LOST]
        calls = [op for op in operations if op.kind != "compare"]
        violations = sessions.check(calls, lambda write: _may_be_lost(write, losses))
        last = {op.key: op for op in operations if op.kind == "compare" and op.result}
        return violations + [
            Violation(f"the nodes never agreed on {key}", [op])
            for key, op in last.items()
            if not _alike(op.result)
        ]

    async def _read(self, client, key, kind="read"):
        with client.call(kind, key) as op:
            op.result = await _versions(client, key)
        return op

    async def _compare(self, client, key):
        with client.call("compare", key) as op:
            found = {}
            for node in self.urls():
                await client.move(node)
                client.db.token = None  # So that they must converge by themselves.
                found[node] = await _versions(client, key)
            op.result = found
            if not _alike(found) and not self.out_of_time():
                raise Unavailable("the nodes differ so far")
        return op


async def _versions(client, key):
    with suppress(KeyNotFound):
        found = await client.db.request("GET", _PATH + key, None, _token(client), all="true")
        return sorted(version.value for version in found["versions"])
    return []


def _token(client):
    return {"KV-Token": client.db.token} if client.db.token else {}


def _alike(found):
    return len({tuple(versions) for versions in found.values()}) == 1


def _may_be_lost(write, losses):
    nodes = [node for loss in losses if loss.settled > write.invoked for node in loss.value]
    copies = write.result["copies"] if write.ok else 1
    return len(nodes) >= copies and write.node in nodes
