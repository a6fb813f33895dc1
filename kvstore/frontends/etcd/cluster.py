"""Handlers for `/version`, the member list, the status, and `auth/authenticate`."""

from collections.abc import Callable

from kvstore.api.errors import Unauthenticated, Unavailable, quoted
from kvstore.frontends.etcd import forms, shapes
from kvstore.frontends.etcd.errors import Code, refusal
from kvstore.frontends.rest.bridge import Bridge
from kvstore.frontends.rest.entrance import Entrance
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response, json_response
from kvstore.node import status
from kvstore.node.node import Node

_VERSION = "3.4.23"  # Whose behaviour this follows. Clients choose their paths by it.
_PUBLIC_BYTES_MAX = 8192  # Of a body that needs no token.


class ClusterHandlers:
    def __init__(
        self,
        node: Node,
        bridge: Bridge,
        headers: shapes.Headers,
        peer_addresses: Callable[[], dict[int, str]],
    ) -> None:
        self._node = node
        self._headers = headers
        self._peer_addresses = peer_addresses
        self._authenticator = node.service.authenticator
        self._entrance = Entrance(bridge)

    async def version(self, request: Request, _: bytes) -> Response:
        await request.read(_PUBLIC_BYTES_MAX)  # Patroni sends a body, and keeps the connection.
        return json_response({"etcdserver": _VERSION, "etcdcluster": "3.4.0"})

    async def members(self, request: Request, _: bytes) -> Response:
        """Clients ask this before they authenticate, so strangers get all but the peer ports."""
        await request.read(_PUBLIC_BYTES_MAX)
        node, keeper = self._node, self._authenticator
        if not node.service.cluster:
            raise Unavailable("this node has not joined a cluster yet")
        known = not keeper.is_on or keeper.find(request.headers.get(b"authorization", b""))
        addresses = self._peer_addresses() if known else {}
        members = []
        for member in status.describe(node.member, node.apply_loop.machine, addresses)["members"]:
            shown = {
                "ID": str(member["id"]),
                "name": f"node{member['id']}",
                "peerURLs": member["peer"] and [f"tcp://{member['peer']}"],
                "clientURLs": member["url"] and [member["url"]],
            }
            members.append({name: value for name, value in shown.items() if value})
        header = self._headers.now()
        del header["revision"]
        return json_response({"header": header, "members": members})

    async def status(self, request: Request, _: bytes) -> Response:
        forms.read(await request.read())
        member, machine, header = (
            self._node.member,
            self._node.apply_loop.machine,
            self._headers.now(),
        )
        size = str(max(machine.keys.counters.history_bytes, 1))
        reply = {
            "header": header,
            "version": _VERSION,
            "dbSize": size,
            "raftIndex": str(max(member.log.commit, member.applied)),
            "raftTerm": header["raft_term"],
            "raftAppliedIndex": str(member.applied),
            "dbSizeInUse": size,
        }
        if (primary := member.bully.primary) is None:
            return json_response(reply | {"errors": ["etcdserver: no leader"]})
        return json_response(reply | {"leader": str(primary)})

    async def authenticate(self, request: Request, _: bytes) -> Response:
        """The password is one of our tokens, and is handed back. The name does not matter."""
        password = forms.read(await request.read(_PUBLIC_BYTES_MAX)).get("password")
        if not self._authenticator.is_on:
            raise refusal("authentication is not enabled", Code.FAILED_PRECONDITION)
        token = password.strip().encode() if isinstance(password, str) else b""
        try:
            if not self._authenticator.find(token):
                await self._entrance.admit(token, only_looks=False)
        except Unauthenticated:
            raise refusal("authentication failed, invalid user ID or password") from None
        return json_response({"header": self._headers.now(), "token": token.decode()})

    async def unimplemented(self, request: Request, _: bytes) -> Response:
        await request.read()
        raise refusal(f"kvstore does not implement {quoted(request.path)}", Code.UNIMPLEMENTED)
