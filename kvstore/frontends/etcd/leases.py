"""Handlers for `/v3/lease` and `/v3/lock`. The leases and the locks are those of our own API."""

import re
import secrets

import orjson

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.errors import ConditionFailed, LeaseNotFound, LockBusy, TooLarge
from kvstore.api.rest import requests
from kvstore.frontends.etcd import forms, shapes
from kvstore.frontends.etcd.errors import Code, refusal, result_of
from kvstore.frontends.etcd.keys import LINEARIZABLE, TIMEOUT_S, submit
from kvstore.frontends.etcd.steps import lease_in
from kvstore.frontends.rest.bridge import NOTHING_SEEN, Bridge
from kvstore.frontends.rest.leases import TenureHandlers
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import JSON, Response, json_response
from kvstore.state.budget import Budget
from kvstore.state.replies import Json
from kvstore.state.steps import Steps

_TTL_S_MIN, _TTL_S_MAX, _LOCK_TTL_S = 2, 9_000_000_000, 60  # All etcd's.
_NAME_BYTES_MAX = limits.KEY_BYTES_MAX - len(ops.mark_of(b"", limits.INTEGER_MAX))
_MARK = re.compile(rb"(.+)/([1-9a-f][0-9a-f]{0,15})", re.DOTALL)
_ON_GRANT = {ConditionFailed.code: ("lease already exists", Code.FAILED_PRECONDITION)}


class LeaseHandlers:
    def __init__(self, bridge: Bridge, headers: shapes.Headers, locks: TenureHandlers) -> None:
        self._bridge = bridge
        self._service = bridge.service
        self._headers = headers
        self._locks = locks

    async def grant(self, request: Request, _: bytes) -> Response:
        form = forms.read(await request.read())
        ttl_s, chosen = max(forms.integer(form, "TTL"), _TTL_S_MIN), forms.integer(form, "ID")
        if ttl_s > _TTL_S_MAX:
            raise refusal("too large lease TTL", Code.OUT_OF_RANGE)
        if chosen < 0:
            raise refusal("a lease's ID must not be negative")
        lease = await self._grant(request, ttl_s, chosen)
        return self._respond({"ID": str(lease), "TTL": str(ttl_s)})

    async def revoke(self, request: Request, _: bytes) -> Response:
        lease = lease_in(forms.read(await request.read()), "ID")
        result = await self._write(request, ops.Revoke(lease))
        return json_response({"header": self._headers.at(result["revision"])})

    async def keep_alive(self, request: Request, _: bytes) -> Response:
        lines = []
        for form in forms.read_stream(await request.read()):
            try:
                renewed = await self._write(request, ops.Renew(lease_in(form, "ID")))
                ttl = {"TTL": str(max(int(renewed["ttl"]), 1))}  # Without one, it has ended.
            except LeaseNotFound:
                ttl = {}
            result = {"header": self._headers.now()} | _id_in(form) | ttl
            lines.append(orjson.dumps({"result": result}) + b"\n")
        return Response(200, JSON, b"".join(lines))

    async def time_to_live(self, request: Request, _: bytes) -> Response:
        form = forms.read(await request.read())
        lease, with_keys = lease_in(form, "ID"), forms.flag(form, "keys")
        await self._bridge.catch_up(request, LINEARIZABLE, NOTHING_SEEN)
        try:
            await self._bridge.check_lease(request, lease)
            listing = self._keys_of(lease, request)
            keys = await self._bridge.scan_for(request, listing) if with_keys else []
            found = self._service.lease(lease)  # Last, as it may end while its keys are listed.
        except LeaseNotFound:
            return self._respond(_id_in(form) | {"TTL": "-1"})
        seconds = {"TTL": int(found["remaining"]), "grantedTTL": int(found["ttl"])}
        reply = _id_in(form) | {name: str(value) for name, value in seconds.items() if value}
        return self._respond(reply | {"keys": keys} if keys else reply)

    async def leases(self, request: Request, _: bytes) -> Response:
        forms.read(await request.read())
        await self._bridge.catch_up(request, LINEARIZABLE, NOTHING_SEEN)
        found = await self._bridge.scan_for(request, self._all_leases())
        return self._respond(
            {"leases": orjson.Fragment(b"[%s]" % b",".join(found))} if found else {}
        )

    async def lock(self, request: Request, _: bytes) -> Response:
        form = forms.read(await request.read())
        name, lease = forms.data(form, "name"), lease_in(form, "lease")
        if len(name) > _NAME_BYTES_MAX:
            raise TooLarge(f"a lock's name is at most {_NAME_BYTES_MAX} bytes")
        request.caller.check_update(requests.check_key(name, "lock's name"))
        lease = lease or await self._grant(request, _LOCK_TTL_S)
        acquire = ops.Acquire(name, lease, wait_ms=1000 * limits.LOCK_WAIT_S_MAX, marked=True)
        while True:
            try:
                result_of(await self._locks.claim(request, acquire, TIMEOUT_S))
            except LockBusy:
                continue  # Our waits have an end, and etcd's have none.
            except LeaseNotFound:
                raise refusal("requested lease not found", Code.UNKNOWN) from None
            return self._respond({"key": shapes.base64(ops.mark_of(name, lease))})

    async def unlock(self, request: Request, _: bytes) -> Response:
        if not (key := forms.data(forms.read(await request.read()), "key")):
            raise refusal("key is not provided", Code.UNKNOWN)
        mark = _MARK.fullmatch(requests.check_key(key))
        request.caller.check_update(key)
        action = ops.Release(mark[1], 0, int(mark[2], 16)) if mark else ops.Delete(key)
        await self._write(request, action)
        return self._respond({})

    def _keys_of(self, lease: int, request: Request) -> Steps[list[str]]:
        budget = Budget()
        found: dict[str, None] = {}  # A key that is written during a pause comes twice.
        for key in self._service.keys_of_lease(lease):
            request.caller.check_read(key)
            found[shown := shapes.base64(key)] = None
            budget.read(len(shown))
            yield 1
        return list(found)

    def _all_leases(self) -> Steps[list[bytes]]:
        found = []
        for lease in self._service.lease_ids():
            found.append(b'{"ID":"%d"}' % lease)
            yield 1
        return found

    async def _grant(self, request: Request, ttl_s: int, chosen: int = 0) -> int:
        # Far from the small numbers that programs choose, and that our own API counts through.
        lease = chosen or 1 << 62 | secrets.randbits(62)
        result_of(await submit(self._bridge, request, ops.Grant(1000 * ttl_s, lease)), _ON_GRANT)
        return lease

    async def _write(self, request: Request, action: ops.Action) -> Json:
        result: Json = result_of(await submit(self._bridge, request, action))
        return result

    def _respond(self, reply: Json) -> Response:
        return json_response({"header": self._headers.now()} | reply)


def _id_in(form: forms.Form) -> Json:
    lease = forms.integer(form, "ID")
    return {"ID": str(lease)} if lease else {}
