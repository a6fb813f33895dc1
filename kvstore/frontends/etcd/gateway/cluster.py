"""`/version`, the member list, the status, and `auth/authenticate`."""

from contextlib import suppress

from kvstore.api.errors import Unauthenticated, quoted
from kvstore.frontends.contexts import credential_of
from kvstore.frontends.etcd.errors import Code, refusal
from kvstore.frontends.etcd.gateway import forms, shapes
from kvstore.frontends.etcd.gateway.shapes import respond
from kvstore.frontends.responses import json_response
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service

_VERSION = "3.4.23"  # Whose behaviour this follows. Clients choose their paths by it.
_PUBLIC_BYTES_MAX = 8192  # Of a body that needs no token.


async def version(service: Service, request: Request, _: bytes) -> Response:
    await request.read(_PUBLIC_BYTES_MAX)  # Patroni sends a body, and keeps the connection.
    return json_response({"etcdserver": _VERSION, "etcdcluster": "3.4.0"})


async def members(service: Service, request: Request, _: bytes) -> Response:
    """Clients ask this before they authenticate."""
    await request.read(_PUBLIC_BYTES_MAX)
    members = []
    for member in service.members.list_for(credential_of(request)):
        shown = {
            "ID": str(member.id),
            "name": f"node{member.id}",
            "peerURLs": member.peer and [f"tcp://{member.peer}"],
            "clientURLs": member.url and [member.url],
        }
        members.append({name: value for name, value in shown.items() if value})
    header = shapes.header(service)
    del header["revision"]
    return json_response({"header": header, "members": members})


async def status(service: Service, request: Request, _: bytes) -> Response:
    forms.read(await request.read())
    progress, primary = service.members.progress(), service.members.status().primary
    size = str(max(progress.history_bytes, 1))
    reply = {
        "version": _VERSION,
        "dbSize": size,
        "raftIndex": str(progress.committed),
        "raftTerm": str(service.members.applied_epoch),
        "raftAppliedIndex": str(progress.applied),
        "dbSizeInUse": size,
    }
    if primary is None:
        return respond(service, reply | {"errors": ["etcdserver: no leader"]})
    return respond(service, reply | {"leader": str(primary)})


async def authenticate(service: Service, request: Request, _: bytes) -> Response:
    """The password is one of our tokens, and is handed back. The name does not matter."""
    password = forms.read(await request.read(_PUBLIC_BYTES_MAX)).get("password")
    if not service.tokens.are_required:
        raise refusal("authentication is not enabled", Code.FAILED_PRECONDITION)
    secret = password.strip().encode() if isinstance(password, str) else b""
    with suppress(Unauthenticated):
        if secret and await service.tokens.authenticate(secret):
            return respond(service, {"token": secret.decode()})
    raise refusal("authentication failed, invalid user ID or password")


async def unimplemented(service: Service, request: Request, _: bytes) -> Response:
    await request.read()
    raise refusal(f"kvstore does not implement {quoted(request.path)}", Code.UNIMPLEMENTED)
