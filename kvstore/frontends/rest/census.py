"""Handlers for `GET /v1/locks` and `GET /v1/leases`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import orjson
from msgspec import Meta

from kvstore.api.operations import END, Range
from kvstore.api.rest.positions import Cursor, read_cursor, write_cursor
from kvstore.frontends.rest.bridge import Bridge
from kvstore.frontends.rest.inputs import ReadOptions, parse, query_of
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.node.node import Node
from kvstore.state import listing
from kvstore.state.replies import Reply
from kvstore.state.state import State
from kvstore.state.steps import Steps

_PAGE_MAX = 1000


class PageOptions(ReadOptions, frozen=True):
    limit: Annotated[int, Meta(ge=1)] = _PAGE_MAX
    cursor: str | None = None


class CensusHandlers:
    def __init__(self, node: Node, bridge: Bridge) -> None:
        self._node = node
        self._bridge = bridge

    async def locks(self, request: Request, _: bytes) -> Response:
        return await self._list(request, "locks", partial(listing.locks, self._state))

    async def leases(self, request: Request, _: bytes) -> Response:
        def read(ids: Range, limit: int) -> Steps[listing.Page]:
            return listing.leases(self._state, ids, limit, self._node.member.time_ms)

        return await self._list(request, "leases", read)

    async def _list(
        self, request: Request, name: str, read: Callable[[Range, int], Steps[listing.Page]]
    ) -> Response:
        bridge, service = self._bridge, self._bridge.service
        options, seen = parse(query_of(request), PageOptions), bridge.seen_by(request)
        keys = Range(b"", END)
        if options.cursor is not None:
            keys = read_cursor(options.cursor, service.cluster).remaining
        await bridge.catch_up(request, options, seen)
        found, rest = await bridge.scan_for(request, read(keys, min(options.limit, _PAGE_MAX)))
        cursor = rest and write_cursor(Cursor(service.cluster, 0, rest, reverse=False))
        body = orjson.dumps({name: found, "cursor": cursor})
        return bridge.respond(Reply(200, service.revision, body), seen)

    def _state(self) -> State:
        return self._node.apply_loop.machine
