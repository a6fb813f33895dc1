"""Handlers for `/v1/members` and `/v1/backup`."""

from collections.abc import AsyncGenerator, Callable
from typing import Annotated

import msgspec

from kvstore.api import addresses
from kvstore.api.errors import InvalidRequest, OutcomeUnknown, WouldLoseMajority, quoted
from kvstore.api.operations import ValueType
from kvstore.api.rest import requests
from kvstore.frontends.rest.bridge import Bridge, error_for
from kvstore.frontends.rest.inputs import ReadOptions, WriteOptions, parse, query_of
from kvstore.net.clock import now_ms
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import CONTENT_TYPES, Response, json_response
from kvstore.net.scheduler import in_task
from kvstore_cluster import levels
from kvstore_cluster.member import Member
from kvstore_cluster.membership import reconfiguration
from kvstore_cluster.waiting import Failure

BACKUP_TIMEOUT_S = 60
_STALL_S = 60  # A snapshot that is held keeps LMDB from reusing its pages.

Backup = Callable[[float], AsyncGenerator[bytes, None]]


class NewMember(requests.Form, kw_only=True):
    id: Annotated[int, msgspec.Meta(ge=0, le=addresses.NODE_ID_MAX)]
    peer: Annotated[str, msgspec.Meta(max_length=300)]
    read_only: bool = False


_NEW_MEMBER = msgspec.json.Decoder(NewMember)


class MemberHandlers:
    def __init__(
        self, member: Member, bridge: Bridge, peer_addresses: Callable[[], dict[int, str]]
    ) -> None:
        self._member = member
        self._bridge = bridge
        self._peer_addresses = peer_addresses

    async def add(self, request: Request, _: bytes) -> Response:
        form = requests.decode(_NEW_MEMBER, await request.read())
        if _level_of_joiner(request) < (level := self._member.context.level):
            raise InvalidRequest(
                f"the cluster is at feature level {level}, which the release of node {form.id} "
                "cannot follow; upgrade that node first"
            )
        try:
            address = addresses.parse(form.peer)
        except ValueError as error:
            raise InvalidRequest(f"peer: {error}") from None
        return await self._change(
            request, reconfiguration.Add(form.id, str(address), form.read_only)
        )

    async def remove(self, request: Request, node: bytes) -> Response:
        if not (node.isdigit() and len(node) <= 16):
            raise InvalidRequest(f"{quoted(node)} is not a node's id")
        return await self._change(request, reconfiguration.Remove(int(node)))

    async def _change(
        self, request: Request, change: reconfiguration.Add | reconfiguration.Remove
    ) -> Response:
        timeout_s = parse(query_of(request), WriteOptions).timeout
        deadline_ms = now_ms() + 1000 * timeout_s
        await self._bridge.confirm(request, timeout_s)
        answer = await self._bridge.wait_for(self._member.change_members, change, deadline_ms)
        if answer is Failure.UNKNOWN:
            raise OutcomeUnknown("the change was not confirmed in time; it is safe to ask again")
        if isinstance(answer, Failure):
            raise error_for(answer)
        membership, refusal = msgspec.structs.astuple(reconfiguration.decode_outcome(answer))
        if refusal:
            raise (WouldLoseMajority if refusal.for_safety else InvalidRequest)(refusal.reason)
        known = self._peer_addresses()
        members = [
            {
                "id": node,
                "peer": address or known.get(node),
                "voting": node in membership.disks,
                "read_only": node in membership.read_only,
            }
            for node, address in sorted(membership.addresses.items())
        ]
        return json_response({"members": members})


def _level_of_joiner(request: Request) -> int:
    """A node that asks for itself names its level, except in 0.2.0. An operator names none."""
    if (named := request.header(b"kv-level")) is not None:
        return int(named) if named.isascii() and named.isdigit() and len(named) < 9 else 0
    is_old_node = "aiohttp/" in (request.header(b"user-agent") or "")
    return levels.FIRST if is_old_node else levels.NEWEST


async def send_backup(bridge: Bridge, backup: Backup, request: Request, _: bytes) -> None:
    options = parse({"timeout": str(BACKUP_TIMEOUT_S)} | query_of(request), ReadOptions)
    if options.consistency != "linearizable":
        raise InvalidRequest("a backup is always linearizable")
    connection, pieces = request.connection, backup(options.timeout)
    try:
        piece = None if request.method == b"HEAD" else await in_task(_next(pieces))
        bridge.check(request)  # The first piece comes after a barrier.
        connection.open_stream(CONTENT_TYPES[ValueType.BYTES], _STALL_S)
        while piece is not None and connection.is_open:
            bridge.check(request)
            connection.send(piece)
            while connection.blocked:
                await connection.change()
            piece = await in_task(_next(pieces))
    finally:
        await in_task(pieces.aclose())


async def _next(pieces: AsyncGenerator[bytes, None]) -> bytes | None:
    return await anext(pieces, None)
