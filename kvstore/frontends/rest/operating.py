"""Handlers for `/health`, `/v1/status` and `/v1/time`."""

from collections.abc import Callable

from kvstore.api.errors import Unavailable
from kvstore.frontends.rest.bridge import Bridge, error_for
from kvstore.frontends.rest.inputs import NoOptions, WriteOptions, parse, query_of
from kvstore.net.clock import now_ms
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response, json_response
from kvstore.node import status
from kvstore.node.node import Node

HEALTH_TIMEOUT_S = 0.8  # Shorter than the second after which probes commonly give up.


class HealthOptions(WriteOptions, frozen=True):
    local: bool = False


class OperatingHandlers:
    def __init__(
        self, node: Node, bridge: Bridge, peer_addresses: Callable[[], dict[int, str]]
    ) -> None:
        self._node = node
        self._bridge = bridge
        self._peer_addresses = peer_addresses

    async def health(self, request: Request, _: bytes) -> Response:
        options = parse({"timeout": str(HEALTH_TIMEOUT_S)} | query_of(request), HealthOptions)
        member = self._node.member
        if member.leaving:
            raise Unavailable("this node is shutting down")
        if not options.local:
            if failure := await self._bridge.barrier(now_ms() + 1000 * options.timeout):
                raise error_for(failure)
        elif not self._node.service.cluster:
            raise Unavailable("this node has not joined a cluster yet")
        return json_response({"healthy": True})

    async def time(self, request: Request, _: bytes) -> Response:
        parse(query_of(request), NoOptions)
        await self._bridge.next_turn()
        return json_response(status.describe_time(self._node.member))

    async def status(self, request: Request, _: bytes) -> Response:
        parse(query_of(request), NoOptions)
        node = self._node
        return json_response(
            status.describe(node.member, node.apply_loop.machine, self._peer_addresses())
        )
