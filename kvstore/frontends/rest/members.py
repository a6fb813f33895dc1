"""`/v1/members`, `/v1/status`, `/v1/time` and `/health`."""

from typing import Annotated

import msgspec

from kvstore.api import addresses
from kvstore.api.errors import InvalidRequest, quoted
from kvstore.api.rest import replies, requests
from kvstore.frontends.contexts import context_of
from kvstore.frontends.responses import json_response
from kvstore.frontends.rest.inputs import NoOptions, WriteOptions, parse, query_of
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.node.status import Status, Time
from kvstore.service.service import Service
from kvstore_cluster import levels
from kvstore_cluster.membership.reconfiguration import Add
from kvstore_cluster.records import Membership

routes = Routes[Service]()

_HEALTH_TIMEOUT_S = 0.8  # Shorter than the second after which probes commonly give up.
_CHANGE = {"query": (WriteOptions,), "statuses": (409, 504)}


class HealthOptions(WriteOptions, frozen=True):
    local: bool = False


class NewMember(requests.Form, kw_only=True):
    id: Annotated[int, msgspec.Meta(ge=0, le=addresses.NODE_ID_MAX)]
    peer: Annotated[str, msgspec.Meta(max_length=300)]
    read_only: bool = False


_NEW_MEMBER = msgspec.json.Decoder(NewMember)


@routes.add("POST /v1/members", Rule.ADMIN, "Add a member, or change its address", replies.Members,
            body=NewMember, **_CHANGE)  # fmt: skip
async def add_member(service: Service, request: Request, _: bytes) -> Response:
    """The node gets its vote once it has caught up. The request is safe to repeat.

    For a member that is down, this changes its address. The reply is 400 if a node must first be
    restarted with `--cluster`.
    """
    form = requests.decode(_NEW_MEMBER, await request.read())
    try:
        add = Add(form.id, str(addresses.parse(form.peer)), form.read_only)
    except ValueError as error:
        raise InvalidRequest(f"peer: {error}") from None
    context = context_of(request, parse(query_of(request), WriteOptions).timeout)
    return _members(await service.members.add_member(context, add, _level_of_joiner(request)))


@routes.add("DELETE /v1/members/{id}", Rule.ADMIN, "Remove a member", replies.Members, **_CHANGE)
async def remove_member(service: Service, request: Request, node: bytes) -> Response:
    """Removing a node that is not a member succeeds, so the request is safe to repeat."""
    if not (node.isdigit() and len(node) <= 16):
        raise InvalidRequest(f"{quoted(node)} is not a node's id")
    context = context_of(request, parse(query_of(request), WriteOptions).timeout)
    return _members(await service.members.remove_member(context, int(node)))


@routes.add("GET /v1/time", Rule.TOKEN, "Read the cluster's clock", Time)
async def time(service: Service, request: Request, _: bytes) -> Response:
    """`now` is the cluster's time in Unix seconds, and `hlc` the timestamp that a write would get.

    The reference time is between `earliest` and `latest`, which are null until there is one.
    `offset` is `now` less this machine's clock. `source` is `berkeley`, `ntp` or `unset`.
    """
    parse(query_of(request), NoOptions)
    return json_response(await service.members.time())


@routes.add("GET /v1/status", Rule.TOKEN, "Show the cluster as this node sees it", Status)
async def status(service: Service, request: Request, _: bytes) -> Response:
    """This needs no majority.

    `role` is `primary`, `replica`, `electing`, or `joining` for a node that does not vote yet. A
    read-only member is a `replica`. `can_lose` is how many more nodes may fail before writes stop.
    `writes_refused` is null, or says which disks are too full. A member's `lag` is in log entries,
    and its clock's offset and uncertainty are in seconds.
    """
    parse(query_of(request), NoOptions)
    return json_response(service.members.status())


@routes.add("GET /health", Rule.PUBLIC, "Say whether this node can serve", replies.Health,
            query=(HealthOptions,), defaults=(("timeout", _HEALTH_TIMEOUT_S),))  # fmt: skip
async def health(service: Service, request: Request, _: bytes) -> Response:
    """The reply is 200 if the node can serve a linearizable read now, and otherwise 503.

    `OPTIONS /health` is the same check, and `OPTIONS /` or `OPTIONS *` is the local one.
    """
    options = parse({"timeout": str(_HEALTH_TIMEOUT_S)} | query_of(request), HealthOptions)
    await service.members.check_health(context_of(request, options.timeout), not options.local)
    return json_response(replies.Health(healthy=True))


def _members(membership: Membership) -> Response:
    members = [
        replies.Member(
            node, address or None, node in membership.disks, node in membership.read_only
        )
        for node, address in sorted(membership.addresses.items())
    ]
    return json_response(replies.Members(members))


def _level_of_joiner(request: Request) -> int:
    """A node that asks for itself names its level, except in 0.2.0. An operator names none."""
    if (named := request.header(b"kv-level")) is not None:
        return int(named) if named.isascii() and named.isdigit() and len(named) < 9 else 0
    is_old_node = "aiohttp/" in (request.header(b"user-agent") or "")
    return levels.FIRST if is_old_node else levels.NEWEST
