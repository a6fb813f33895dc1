"""Handlers for `/v1/leases` and `/v1/locks`."""

from time import monotonic

import orjson

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.errors import NoSuchRoute, OutcomeUnknown
from kvstore.api.rest import lease_forms, requests
from kvstore.api.rest.positions import CausalPosition
from kvstore.frontends.rest import inputs
from kvstore.frontends.rest.bridge import Bridge
from kvstore.frontends.rest.inputs import ReadOptions, WriteOptions, parse, query_of
from kvstore.net.clock import now_ms
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.net.scheduler import Future
from kvstore.state.replies import Json, Reply

_LOOK_S = 0.25  # How often a request that waits for a lock checks that its client is still there.
_OVERTIME_S = 3  # The primary ends a wait. This is how long after that its word may take.


class ReleaseOptions(WriteOptions, frozen=True, kw_only=True):
    fence: requests.Natural


class TenureHandlers:
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._service = bridge.service

    async def grant(self, request: Request, _: bytes) -> Response:
        form = requests.decode(lease_forms.GRANT, await request.read())
        return await self._write(request, ops.Grant(requests.to_ms(form.ttl)))

    async def renew(self, request: Request, rest: bytes) -> Response:
        lease, _, verb = rest.partition(b"/")
        if verb != b"renew":
            raise NoSuchRoute("to renew a lease, POST to /v1/leases/{id}/renew")
        return await self._write(request, ops.Renew(requests.lease_id(lease)))

    async def revoke(self, request: Request, lease: bytes) -> Response:
        return await self._write(request, ops.Revoke(requests.lease_id(lease)))

    async def lease(self, request: Request, lease: bytes) -> Response:
        lease_id, seen = requests.lease_id(lease), self._bridge.seen_by(request)
        await self._bridge.catch_up(request, parse(query_of(request), ReadOptions), seen)
        await self._bridge.check_lease(request, lease_id)
        return self._respond(self._service.lease(lease_id), seen)

    async def lock(self, request: Request, name: bytes) -> Response:
        name, seen = requests.check_key(name, "lock's name"), self._bridge.seen_by(request)
        request.caller.check_read(name)
        await self._bridge.catch_up(request, parse(query_of(request), ReadOptions), seen)
        return self._respond(self._service.lock(name), seen)

    async def release(self, request: Request, name: bytes) -> Response:
        options = parse(query_of(request), ReleaseOptions)
        release = ops.Release(requests.check_key(name, "lock's name"), options.fence)
        return await self._bridge.write(request, release, options.timeout)

    async def acquire(self, request: Request, name: bytes) -> Response:
        bridge, options = self._bridge, parse(query_of(request), WriteOptions)
        form = requests.decode(lease_forms.ACQUIRE, await request.read())
        acquire, seen = form.to_operation(name), bridge.seen_by(request)
        timeout_s = max(options.timeout, min(form.wait, limits.WRITE_TIMEOUT_S_MAX))
        key = inputs.idempotency_key_of(request.headers)
        return bridge.respond(await self.claim(request, acquire, timeout_s, key), seen)

    async def claim(
        self, request: Request, acquire: ops.Acquire, timeout_s: float, idempotency_key: bytes = b""
    ) -> Reply:
        """Ask for a lock, and wait in its queue if need be."""
        deadline_ms = now_ms() + acquire.wait_ms + 1000 * _OVERTIME_S
        reply = await self._bridge.submit(request, ops.Command(acquire, idempotency_key), timeout_s)
        if reply.status == 200 and "until" in (queued := orjson.loads(reply.body)):
            queued_s = monotonic()
            try:
                grant = await self._wait(request, acquire, queued, deadline_ms)
                return Reply(200, self._service.revision, orjson.dumps(grant))
            finally:
                self._service.lock_waits.add(waited_s := monotonic() - queued_s)
                request.began_s += waited_s  # It says nothing of how fast this node is.
        return reply

    async def _wait(
        self, request: Request, acquire: ops.Acquire, queued: Json, deadline_ms: float
    ) -> Json:
        service, name, fence = self._service, acquire.name, queued["fence"]
        while (grant := service.grant_of(name, fence, acquire.lease)) is None:
            if not (request.connection.is_open and service.authenticator.allows(request.caller)):
                withdraw = ops.Command(ops.Withdraw(name, fence, queued["until"]))
                deadline = now_ms() + 1000 * limits.TIMEOUT_S_DEFAULT
                await self._bridge.wait_for(service.write, withdraw, deadline)
                self._bridge.check(request)
            if not request.connection.is_open or service.closing or now_ms() > deadline_ms:
                raise OutcomeUnknown(
                    "this node cannot tell whether the lock will be granted; ask any node again "
                    "with the same lease, which keeps your place"
                )
            look: Future[object] = Future()
            service.await_lock(fence, now_ms() + 1000 * _LOOK_S, look)
            await look
        self._bridge.check(request)
        return grant

    async def _write(self, request: Request, action: ops.LeaseOrLockAction) -> Response:
        options = parse(query_of(request), WriteOptions)
        return await self._bridge.write(request, action, options.timeout)

    def _respond(self, body: Json, seen: CausalPosition) -> Response:
        return self._bridge.respond(Reply(200, self._service.revision, orjson.dumps(body)), seen)
