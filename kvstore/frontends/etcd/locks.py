"""etcd's Lock service. The locks are those of our own API, each claim shown by a key."""

import re

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.rest import requests
from kvstore.frontends.etcd import contenders
from kvstore.frontends.etcd.calls import Call
from kvstore.frontends.etcd.errors import EtcdError, refusal, result_of
from kvstore.frontends.etcd.leases import SESSION_TTL_S, new_grant
from kvstore.frontends.etcd.messages import Proto, pb
from kvstore.frontends.etcd.pairs import lease_of
from kvstore.net.http2.grpc import Code

_MARK = re.compile(rb"(.+)/([1-9a-f][0-9a-f]{0,15})", re.DOTALL)


async def lock(call: Call, request: Proto) -> Proto:
    name = requests.check_key(request.name, "lock's name")
    call.context.caller.check_read(contenders.keys_of(name))
    grant = None if request.lease else new_grant(SESSION_TTL_S)
    lease = grant.id if grant else lease_of(request.lease)
    acquire = ops.Acquire(name, lease, 0, 1000 * limits.LOCK_WAIT_S_MAX, marked=True)
    # A lock that is granted to a client that has given up is held for as long as its lease lives.
    call.context.link_change = call.link.change
    with contenders.errors_without_codes():
        result_of(await call.service.locks.acquire_without_limit(call.context, acquire, grant))
    # A client that builds the lock from keys has no claim, so it may still be ahead of this one.
    if not await contenders.wait_for_turn(call, name, key := ops.mark_of(name, lease)):
        call.renew_deadline()
        await call.service.write(call.context, ops.Command(ops.Release(name, 0, lease)))
        raise EtcdError("mutex: session is expired", Code.UNKNOWN)
    return call.stamp(pb.LockResponse(key=key))


async def unlock(call: Call, request: Proto) -> Proto:
    if not (key := request.key):
        raise refusal("key is not provided", Code.UNKNOWN)
    mark = _MARK.fullmatch(requests.check_key(key))
    action = ops.Release(mark[1], 0, int(mark[2], 16)) if mark else ops.Delete(key)
    result_of(await call.service.write(call.context, ops.Command(action)))
    return call.stamp(pb.HeaderResponse())
