"""Clients that carry their tokens from node to node get the session guarantees, and nodes converge.

A write can be lost only with as many disks as it said that it was on, its own node's among them.
One that is resent is still one write: it never shows twice, nor comes back once it was replaced.
"""

from contextlib import contextmanager, suppress
from uuid import uuid4

from kvstore.api.errors import KeyNotFound, MistimedWrite, OutcomeUnknown, Unavailable
from tests.checkers import sessions
from tests.faults.history import Violation
from tests.faults.workloads.base import FINAL, LIBRARY, ONCE, REPEATING, Workload

DISK_LOST = "disk lost"
_KEYS = "a", "b", "c", "d", "e", "f"
_SESSION = "sessions"
_PATH = f"/v1/sessions/{_SESSION}/"


class Sessions(Workload):
    name = "sessions"
    kinds = "read", "write"
    styles = ONCE, ONCE, REPEATING, LIBRARY

    def __init__(self, history, urls, rng):
        super().__init__(history, urls, rng)
        self._tokens = {}  # By the name of each client that uses the library.
        self._late = []  # Copies of acknowledged writes, to send once they may have been replaced.

    async def step(self, client):
        key = self.rng.choice(_KEYS)
        if client.raw and len(self._late) > 2:
            await self._send_late_copy(client)
        if self.rng.random() < 0.65:
            await self._read(client, key)
            return
        with client.call("write", key, client.unique()) as op:
            if client.style == ONCE:
                op.result = await client.db.request("PUT", _PATH + key, op.value, _token(client))
                return
            op.node = None  # Its copies may go to any.
            if client.raw:
                op.result = await self._put_with_id(client, key, op.value)
            else:
                with self._session_of(client) as session:
                    op.result = {"copies": await session.put(key, op.value)}

    async def conclude(self, client):
        for earlier in self.clients:  # Each token must be served, and with all that it covers.
            client.name = earlier.name
            client.db.token = earlier.db.token if earlier.raw else self._tokens.get(earlier.name)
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
            if client.raw:
                op.result = await _versions(client, key)
            else:
                with self._session_of(client) as session:
                    op.result = sorted(version.value for version in await session.versions(key))
        return op

    async def _put_with_id(self, client, key, value):
        """Now and then it keeps a copy for later, as a frozen node would."""
        db = client.db
        try:
            await _versions(client, key)
        except OutcomeUnknown as error:
            raise Unavailable(f"no write was sent ({error})") from error
        if "KV-Time" not in db.headers:
            raise Unavailable("this node does not know yet that the cluster takes ids")
        write_id = f"{db.headers['KV-Time']}-{uuid4().hex}"
        headers = {"KV-Context": db.headers["KV-Context"], "KV-Write-Id": write_id} | _token(client)
        try:
            result = await db.settle("PUT", _PATH + key, value, headers)
        except MistimedWrite as error:  # Of a node that restarted alone, with a wrong clock.
            raise OutcomeUnknown(str(error)) from error
        if self.rng.random() < 0.2:
            self._late.append((_PATH + key, value, headers))
        return result

    async def _send_late_copy(self, client):
        token = client.db.token
        with suppress(Unavailable, OutcomeUnknown, MistimedWrite):
            await client.db.request("PUT", *self._late.pop(self.rng.randrange(len(self._late))))
        client.db.token = token  # The copy's reply may cover less.

    @contextmanager
    def _session_of(self, client):
        session = client.db.session(_SESSION, token=self._tokens.get(client.name))
        try:
            yield session
        finally:
            self._tokens[client.name] = session.token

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
    return len(nodes) >= copies and write.node in (None, *nodes)
