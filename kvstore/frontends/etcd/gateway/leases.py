"""`/v3/lease`. The leases are those of our own API."""

import orjson
from msgspec import Raw

from kvstore.api import operations as ops
from kvstore.api.errors import ConditionFailed, LeaseNotFound
from kvstore.frontends.contexts import context_of
from kvstore.frontends.etcd.errors import Code, refusal, result_of
from kvstore.frontends.etcd.gateway import forms, shapes
from kvstore.frontends.etcd.gateway.shapes import Json, respond
from kvstore.frontends.etcd.gateway.txns import lease_in
from kvstore.frontends.etcd.kv import new_grant
from kvstore.frontends.responses import JSON
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service
from kvstore.state.results import LeaseTime

_TTL_S_MIN, _TTL_S_MAX = 2, 9_000_000_000  # Both are etcd's.
_ON_GRANT = {ConditionFailed.code: ("lease already exists", Code.FAILED_PRECONDITION)}


async def grant(service: Service, request: Request, _: bytes) -> Response:
    form = forms.read(await request.read())
    ttl_s, chosen = max(forms.integer(form, "TTL"), _TTL_S_MIN), forms.integer(form, "ID")
    if ttl_s > _TTL_S_MAX:
        raise refusal("too large lease TTL", Code.OUT_OF_RANGE)
    if chosen < 0:
        raise refusal("a lease's ID must not be negative")
    lease = new_grant(ttl_s, chosen)
    result_of(await service.leases.grant(context_of(request), lease), _ON_GRANT)
    return respond(service, {"ID": str(lease.id), "TTL": str(ttl_s)})


async def revoke(service: Service, request: Request, _: bytes) -> Response:
    revoke = ops.Revoke(lease_in(forms.read(await request.read()), "ID"))
    result_of(outcome := await service.write(context_of(request), ops.Command(revoke)))
    return respond(service, {}, outcome.revision)


async def keep_alive(service: Service, request: Request, _: bytes) -> Response:
    lines = []
    for form in forms.read_stream(await request.read()):
        renew = ops.Command(ops.Renew(lease_in(form, "ID")))
        try:
            renewed: LeaseTime = result_of(await service.write(context_of(request), renew))
            ttl = {"TTL": str(max(renewed.ttl_ms // 1000, 1))}  # Without one, it has ended.
        except LeaseNotFound:
            ttl = {}
        result = {"header": shapes.header(service)} | _id_in(form) | ttl
        lines.append(orjson.dumps({"result": result}) + b"\n")
    return Response(200, JSON, b"".join(lines))


async def time_to_live(service: Service, request: Request, _: bytes) -> Response:
    form = forms.read(await request.read())
    lease, with_keys = lease_in(form, "ID"), forms.flag(form, "keys")
    try:
        time, keys = await service.leases.get(context_of(request), lease, with_keys)
    except LeaseNotFound:
        return respond(service, _id_in(form) | {"TTL": "-1"})
    seconds = {"TTL": time.remaining_ms // 1000, "grantedTTL": time.ttl_ms // 1000}
    reply = _id_in(form) | {name: str(value) for name, value in seconds.items() if value}
    return respond(service, reply | {"keys": keys} if keys else reply)  # Bytes become base64.


async def leases(service: Service, request: Request, _: bytes) -> Response:
    forms.read(await request.read())
    found = [b'{"ID":"%d"}' % lease for lease in await service.leases.all_ids(context_of(request))]
    return respond(service, {"leases": Raw(b"[%s]" % b",".join(found))} if found else {})


def _id_in(form: forms.Form) -> Json:
    lease = forms.integer(form, "ID")
    return {"ID": str(lease)} if lease else {}
