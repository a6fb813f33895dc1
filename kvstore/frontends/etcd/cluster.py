"""What etcd's Cluster, Maintenance and Auth services, and gRPC's Health, tell of a node."""

from contextlib import suppress

from kvstore.api.errors import Unauthenticated, Unavailable
from kvstore.frontends.etcd.calls import Call, Channel
from kvstore.frontends.etcd.errors import NO_LEADER, EtcdError, refusal, unimplemented
from kvstore.frontends.etcd.messages import Proto, pb
from kvstore.frontends.etcd.methods import VERSION
from kvstore.net.http2.grpc import Code

_SERVING, _NOT_SERVING, _SERVICE_UNKNOWN = 1, 2, 3


async def members(call: Call, request: Proto) -> Proto:
    """Clients ask this before they authenticate."""
    if request.linearizable:
        await call.service.members.check_health(call.context, needs_majority=True)
    response = call.stamp(pb.MemberListResponse())
    response.header.revision = 0
    for member in call.service.members.list_for(call.credential):
        response.members.add(
            ID=member.id,
            name=f"node{member.id}",
            peerURLs=[f"tcp://{member.peer}"] if member.peer else [],
            clientURLs=[member.url] if member.url else [],
            isLearner=not member.voting,
        )
    return response


async def status(call: Call, request: Proto) -> Proto:
    service = call.service.members
    progress, known = service.progress(), service.status()
    size = max(progress.history_bytes, 1)
    response = pb.StatusResponse(
        version=VERSION,
        dbSize=size,
        dbSizeInUse=size,
        leader=known.primary,
        raftIndex=progress.committed,
        raftAppliedIndex=progress.applied,
        errors=[NO_LEADER] if known.primary is None else [],
        isLearner=any(it.id == known.id and not it.voting for it in known.members),
    )
    response.raftTerm = call.stamp(response).header.raft_term
    return response


async def alarm(call: Call, request: Proto) -> Proto:
    """No alarm is ever raised, so there is none to list or to disarm."""
    if request.action == 1:
        raise unimplemented("raising an alarm", "a node refuses writes by itself when disks fill")
    return call.stamp(pb.HeaderResponse())


async def defragment(call: Call, request: Proto) -> Proto:
    """The store reuses its free space, so there is nothing to do."""
    return call.stamp(pb.HeaderResponse())


async def authenticate(call: Call, request: Proto) -> Proto:
    """The password is one of our tokens, and is handed back. The name does not matter."""
    if not call.service.tokens.are_required:
        raise refusal("authentication is not enabled", Code.FAILED_PRECONDITION)
    with suppress(Unauthenticated):
        if token := request.password.strip():
            await call.service.tokens.authenticate(token.encode())
            return call.stamp(pb.AuthenticateResponse(token=token))
    raise refusal("authentication failed, invalid user ID or password")


async def auth_status(call: Call, request: Proto) -> Proto:
    return call.stamp(pb.AuthStatusResponse(enabled=call.service.tokens.are_required))


async def check_health(call: Call, request: Proto) -> Proto:
    """As in etcd, this is about the node alone, and only the empty name is a service."""
    if request.service:
        raise EtcdError("unknown service", Code.NOT_FOUND)
    try:
        await call.service.members.check_health(call.context, needs_majority=False)
    except Unavailable:
        return pb.HealthCheckResponse(status=_NOT_SERVING)
    return pb.HealthCheckResponse(status=_SERVING)


async def watch_health(call: Call, channel: Channel) -> None:
    """A node that serves goes on doing so until it stops, which ends the stream."""
    while call.link.is_open:
        if requests := channel.take():
            response = pb.HealthCheckResponse(status=_SERVICE_UNKNOWN)
            if not requests[0].service:
                response = await check_health(call, requests[0])
            channel.send(response)
            if response.status == _NOT_SERVING:
                return  # The client asks again.
            await call.drain()
        else:
            await call.link.change
