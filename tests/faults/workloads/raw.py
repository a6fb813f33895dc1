"""The calls of `AsyncClient` over plain HTTP, so that what is checked is a node's own verdict."""

import json
import uuid
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import aiohttp

from kvstore.api.errors import KeyNotFound, KVError, OutcomeUnknown, Unavailable, error_class

_PATIENCE_S = 0.2, 0.2, 0.4, 1  # Mostly short, so that a cut-off node holds nobody for long.
_GRACE_S = 0.2
_ATTEMPTS = 3


class RawClient:
    """Sends to `node`. If it `repeats`, it resends a write that is in doubt, to any node."""

    def __init__(self, urls, rng, repeats):
        self.node = None
        self.token = None  # From the last reply that had one.
        self.headers = {}  # Of the last reply.
        self._urls, self._rng, self._repeats = urls, rng, repeats
        self._url = None
        self._http = aiohttp.ClientSession(middlewares=(_never_resend,))

    def move(self, node=None):
        """Turn to that node, or to any."""
        urls = self._urls()
        self.node = node if node in urls else self._rng.choice(sorted(urls))
        self._url = urls[self.node]

    async def close(self):
        await self._http.close()

    async def get(self, key, default=None):
        try:
            return (await self.request("GET", f"/v1/kv/{key}", entry="true")).value
        except KeyNotFound:
            return default

    async def list(self, prefix, **query):
        page = await self.request("GET", "/v1/kv", prefix=prefix, limit=10_000, **query)
        for entry in page["entries"]:
            yield entry
        while cursor := page["cursor"]:
            page = await self.request("GET", "/v1/kv", prefix=prefix, cursor=cursor, **query)
            for entry in page["entries"]:
                yield entry

    async def put(self, key, value):
        return (await self._write("PUT", f"/v1/kv/{key}", value))["revision"]

    async def add(self, key, by):
        return (await self._write("POST", f"/v1/kv/{key}", add=by))["value"]

    async def txn(self, then, if_=()):
        return SimpleNamespace(**await self._write("POST", "/v1/txn", {"if": if_, "then": then}))

    async def take(self, queue, visibility, wait):
        body = {"visibility": visibility, "wait": wait}
        jobs = (await self._write("POST", f"/v1/queues/{queue}/take", body, held_s=wait))["jobs"]
        return jobs[0] if jobs else None

    async def transact(self, function, mode, deadline, idle_timeout):
        """It runs `function` once, so it has no use for the `deadline`."""
        transaction = _Transaction(self, self._rng, {"mode": mode, "idle_timeout": idle_timeout})
        try:
            result = await function(transaction)
        except OutcomeUnknown as error:
            raise Unavailable(f"no commit was sent ({error})") from error
        await transaction.commit()
        return result

    async def settle(self, method, path, body, headers=None, **query):
        """For a request that is safe to repeat. Only an evaluated reply ends a doubt."""
        doubt = None
        for _ in range(_ATTEMPTS if self._repeats else 1):
            try:
                return await self.request(method, path, body, headers, **query)
            except OutcomeUnknown as error:
                doubt = error
            except Unavailable:
                if not doubt:
                    raise
            self.move()
        raise doubt

    async def request(self, method, path, body=None, headers=None, held_s=0, **query):
        """One attempt. `held_s` is how long the node may rightly take, on top of its timeout."""
        patience_s = self._rng.choice(_PATIENCE_S)
        timeout = aiohttp.ClientTimeout(total=patience_s + held_s + _GRACE_S)
        options = {"json": body} if isinstance(body, dict) else {"data": body}
        query["timeout"] = patience_s
        async with self.open(method, path, query, timeout, headers=headers, **options) as reply:
            return json.loads(await reply.read(), object_hook=_as_entry)

    @asynccontextmanager
    async def open(self, method, path, query, timeout, **options):
        """Gives a reply whose status is 200, and raises the `KVError` for anything else."""
        url = self._url + path
        try:
            async with self._http.request(
                method, url, params=query, timeout=timeout, **options
            ) as reply:
                self.headers = reply.headers
                if reply.status != 200:
                    raise _error(reply.status, await reply.read())
                yield reply
                self.token = reply.headers.get("KV-Token", self.token)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise OutcomeUnknown(f"no reply: {type(error).__name__}") from error

    def _write(self, method, path, body=None, **query):
        headers = {"Idempotency-Key": uuid.uuid4().hex} if self._repeats else None
        return self.settle(method, path, body, headers, **query)


class _Transaction:
    """Writes go with the next step. Now and then a step goes to another node."""

    def __init__(self, client, rng, begin):
        self._client, self._rng, self._begin = client, rng, begin
        self._path, self._steps, self._writes = "/v1/transactions", 0, []

    async def get(self, key, default=None):
        entry = (await self._read({"op": "get", "key": key}))["entry"]
        return entry.value if entry else default

    async def list(self, prefix):
        for entry in (await self._read({"op": "list", "prefix": prefix}))["entries"]:
            yield entry

    def put(self, key, value):
        self._writes.append({"op": "put", "key": key, "value": value})

    def add(self, key, by):
        self._writes.append({"op": "add", "key": key, "by": by})

    def append(self, prefix, value):
        self._writes.append({"op": "append", "prefix": prefix, "value": value})

    async def commit(self):
        send = self._client.settle if self._steps else self._client.request
        await send("POST", self._path, self._step() | {"commit": True})

    async def _read(self, operation):
        begins = not self._steps
        reply = await self._client.request("POST", self._path, self._step(operation))
        if begins:
            self._path += f"/{reply['id']}"
        if self._rng.random() < 0.2:
            self._client.move()
        return reply["results"][-1]

    def _step(self, *reads):
        fields = {"step": self._steps} if self._steps else self._begin
        operations, self._writes = [*self._writes, *reads], []
        self._steps += 1
        return fields | {"ops": operations}


async def _never_resend(request, send):
    """aiohttp would send a PUT again, unseen, when it meets one of its own errors."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError as error:
        raise Unavailable("could not connect") from error
    except aiohttp.ClientError as error:
        raise OutcomeUnknown(f"no reply: {type(error).__name__}") from error


def _as_entry(fields):
    return SimpleNamespace(**fields) if "key" in fields and "value" in fields else fields


def _error(status, body):
    with suppress(ValueError, LookupError):
        error = json.loads(body)["error"]
        if (kind := error_class(error["code"])).status == status:
            return kind(error["message"])
    return KVError(f"status {status} with {body[:200]!r}")
