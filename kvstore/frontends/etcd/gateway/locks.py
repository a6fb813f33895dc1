"""`/v3/lock`. The locks are those of our own API, each claim shown by a key."""

import re

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.errors import LeaseNotFound, TooLarge
from kvstore.api.rest import requests
from kvstore.frontends.contexts import context_of
from kvstore.frontends.etcd.errors import Code, refusal, result_of
from kvstore.frontends.etcd.gateway import forms, shapes
from kvstore.frontends.etcd.gateway.shapes import respond
from kvstore.frontends.etcd.gateway.txns import lease_in
from kvstore.frontends.etcd.kv import new_grant
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service

_TTL_S = 60  # etcd's, for a lock that names no lease.
_NAME_BYTES_MAX = limits.KEY_BYTES_MAX - len(ops.mark_of(b"", limits.INTEGER_MAX))
_MARK = re.compile(rb"(.+)/([1-9a-f][0-9a-f]{0,15})", re.DOTALL)


async def lock(service: Service, request: Request, _: bytes) -> Response:
    form = forms.read(await request.read())
    name, lease = forms.data(form, "name"), lease_in(form, "lease")
    if len(name) > _NAME_BYTES_MAX:
        raise TooLarge(f"a lock's name is at most {_NAME_BYTES_MAX} bytes")
    grant = None if lease else new_grant(_TTL_S)
    lease, wait_ms = grant.id if grant else lease, 1000 * limits.LOCK_WAIT_S_MAX
    acquire = ops.Acquire(requests.check_key(name, "lock's name"), lease, 0, wait_ms, marked=True)
    context = context_of(request)
    try:
        result_of(await service.locks.acquire_without_limit(context, acquire, grant))
    except LeaseNotFound:
        raise refusal("requested lease not found", Code.UNKNOWN) from None
    finally:
        request.began_s += context.queued_ms / 1000  # The wait is no part of the node's latency.
    return respond(service, {"key": shapes.base64(ops.mark_of(name, lease))})


async def unlock(service: Service, request: Request, _: bytes) -> Response:
    if not (key := forms.data(forms.read(await request.read()), "key")):
        raise refusal("key is not provided", Code.UNKNOWN)
    mark = _MARK.fullmatch(requests.check_key(key))
    action = ops.Release(mark[1], 0, int(mark[2], 16)) if mark else ops.Delete(key)
    result_of(await service.write(context_of(request), ops.Command(action)))
    return respond(service, {})
