"""etcd's Lease service. The leases are those of our own API."""

import secrets

from msgspec.structs import replace

from kvstore.api import operations as ops
from kvstore.api.errors import ConditionFailed, LeaseNotFound, OutcomeUnknown
from kvstore.frontends.etcd.calls import Call, Channel
from kvstore.frontends.etcd.errors import refusal, result_of
from kvstore.frontends.etcd.messages import Proto, pb
from kvstore.frontends.etcd.pairs import lease_id, lease_of
from kvstore.net.http2.grpc import Code
from kvstore.service.futures import pause, together
from kvstore.state.results import LeaseTime

SESSION_TTL_S = 60  # etcd's, for a lock or a campaign that names no lease.

_TTL_S_MIN, _TTL_S_MAX = 2, 9_000_000_000  # Both are etcd's.
_ON_GRANT = {ConditionFailed.code: ("lease already exists", Code.FAILED_PRECONDITION)}
_IDS_PER_SLICE = 10_000


def new_grant(ttl_s: int, chosen_id: int = 0) -> ops.Grant:
    # Far from the small numbers that programs choose, and that our own API counts through.
    return ops.Grant(1000 * ttl_s, chosen_id or 1 << 62 | secrets.randbits(62))


async def grant(call: Call, request: Proto) -> Proto:
    if (ttl_s := max(request.TTL, _TTL_S_MIN)) > _TTL_S_MAX:
        raise refusal("too large lease TTL", Code.OUT_OF_RANGE)
    lease = new_grant(ttl_s, lease_of(request.ID))
    result_of(await call.service.leases.grant(call.context, lease), _ON_GRANT)
    return call.stamp(pb.LeaseResponse(ID=lease_id(lease.id), TTL=ttl_s))


async def revoke(call: Call, request: Proto) -> Proto:
    command = ops.Command(ops.Revoke(lease_of(request.ID)))
    result_of(outcome := await call.service.write(call.context, command))
    return call.stamp(pb.HeaderResponse(), outcome.revision)


async def keep_alive(call: Call, channel: Channel) -> None:
    """A client renews all its leases on one stream, so those that wait go to the log together."""
    link = call.link
    while link.is_open:
        if not link.blocked and (requests := channel.take()):
            call.renew_deadline()
            for response in await together([_renew(call, request.ID) for request in requests]):
                channel.send(response)
        elif channel.has_ended and not link.blocked:
            return
        else:
            await link.change


async def time_to_live(call: Call, request: Proto) -> Proto:
    response = pb.LeaseTimeToLiveResponse(ID=request.ID)
    try:
        (time, _), keys = await call.service.leases.get(
            call.context, lease_of(request.ID), request.keys
        )
    except LeaseNotFound:
        response.TTL = -1
    else:
        response.TTL, response.grantedTTL = time.remaining_ms // 1000, time.ttl_ms // 1000
        response.keys.extend(keys)
    return call.stamp(response)


async def list_all(call: Call, request: Proto) -> Proto:
    response = pb.LeaseLeasesResponse()
    for count, lease in enumerate(await call.service.leases.ids_by_expiry(call.context), 1):
        response.leases.add(ID=lease_id(lease))
        if count % _IDS_PER_SLICE == 0:
            await pause()
    return call.stamp(response)


async def _renew(call: Call, lease: int) -> Proto:
    response, command = pb.LeaseResponse(ID=lease), ops.Command(ops.Renew(lease_of(lease)))
    context = replace(call.context)  # Each renewal on the stream counts as a request.
    try:
        renewed: LeaseTime = result_of(outcome := await call.service.write(context, command))
    except LeaseNotFound:
        return call.stamp(response)  # A response with no TTL says that the lease has ended.
    except OutcomeUnknown:  # A second renewal does no harm, and clients repeat it on this code.
        raise refusal("request timed out", Code.UNAVAILABLE) from None
    response.TTL = max(renewed.ttl_ms // 1000, 1)
    return call.stamp(response, outcome.revision)  # By the newest revision, it may have ended.
