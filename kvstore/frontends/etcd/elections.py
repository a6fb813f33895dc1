"""etcd's Election service. The leader is the first of an election's `contenders`."""

from kvstore.api.operations import Field, Release, mark_of
from kvstore.frontends.etcd import contenders, kv, leases
from kvstore.frontends.etcd.calls import Call, Channel
from kvstore.frontends.etcd.errors import EtcdError
from kvstore.frontends.etcd.messages import Proto, pb
from kvstore.frontends.etcd.pairs import fill_pair
from kvstore.net.http2.grpc import Code
from kvstore.state.keys import Record

_NOT_LEADER = "election: not leader"


async def campaign(call: Call, request: Proto) -> Proto:
    name, value = request.name, request.value
    call.context.caller.check_update(contenders.keys_of(name))
    lease = await _lease_or_new(call, request.lease)
    leader = pb.LeaderKey(name=name, key=mark_of(name, lease), lease=lease)
    put = pb.RequestOp(request_put=pb.PutRequest(key=leader.key, value=value, lease=lease))
    joined = await _if_created_at(call, leader, put, {"request_range": {"key": leader.key}})
    leader.rev = joined.header.revision
    if not joined.succeeded:  # The lease has campaigned before, and keeps its place.
        [earlier] = joined.responses[0].response_range.kvs
        leader.rev = earlier.create_revision
        if earlier.value != value:
            await proclaim(call, pb.ProclaimRequest(leader=leader, value=value))
    if not await contenders.wait_for_turn(call, name, leader.key):
        await resign(call, pb.ResignRequest(leader=leader))
        raise EtcdError(_NOT_LEADER, Code.UNKNOWN)
    return pb.CampaignResponse(header=joined.header, leader=leader)


async def proclaim(call: Call, request: Proto) -> Proto:
    leader = _leader_in(request)
    call.context.caller.check_update(leader.key)  # So that a refused caller leaves no lease.
    lease = await _lease_or_new(call, leader.lease)
    put = pb.PutRequest(key=leader.key, value=request.value, lease=lease)
    if not (done := await _if_created_at(call, leader, pb.RequestOp(request_put=put))).succeeded:
        raise EtcdError(_NOT_LEADER, Code.UNKNOWN)
    return pb.HeaderResponse(header=done.header)


async def resign(call: Call, request: Proto) -> Proto:
    leader = _leader_in(request)
    await call.service.meter.admit(call.context, Release(leader.name, 0))  # No rate refuses it.
    delete = pb.RequestOp(request_delete_range={"key": leader.key})
    return pb.HeaderResponse(header=(await _if_created_at(call, leader, delete)).header)


async def leader(call: Call, request: Proto) -> Proto:
    queue, revision = await contenders.queue_of(call, request.name)
    if not queue:
        raise EtcdError("election: no leader", Code.UNKNOWN)
    return _response(call, queue[0], revision)


async def observe(call: Call, channel: Channel) -> None:
    """Send each leader, and each value that it proclaims."""
    while not (requests := channel.take()):
        if channel.has_ended or not call.link.is_open:
            return
        await call.link.change
    name, sent = requests[0].name, None
    while not call.context.is_cancelled():
        queue, revision = await contenders.queue_of(call, name)
        if not (changes := queue[:1]):
            await contenders.next_changes(call, contenders.keys_of(name), revision)
        del queue
        while changes and (latest := changes.pop(0)).version:
            revision = max(revision, latest.revision)
            if sent != (sent := (latest.key, latest.revision)):
                channel.send(_response(call, latest, revision))
                await call.drain()
            changes = changes or await contenders.next_changes(call, latest.key, revision)


def _response(call: Call, record: Record, revision: int) -> Proto:
    fill_pair((response := pb.LeaderResponse()).kv, record)
    return call.stamp(response, revision)


def _leader_in(request: Proto) -> Proto:
    if not request.HasField("leader"):
        raise EtcdError('"leader" field must be provided', Code.UNKNOWN)
    return request.leader


async def _lease_or_new(call: Call, lease: int) -> int:
    return lease or (await leases.grant(call, pb.LeaseGrantRequest(TTL=leases.SESSION_TTL_S))).ID


async def _if_created_at(call: Call, leader: Proto, then: Proto, *otherwise: Proto) -> Proto:
    compare = pb.Compare(key=leader.key, target=Field.CREATED, create_revision=leader.rev)
    call.renew_deadline()
    with contenders.errors_without_codes():
        return await kv.txn(
            call, pb.TxnRequest(compare=[compare], success=[then], failure=otherwise)
        )
