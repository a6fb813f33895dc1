"""etcd's HTTP routes. The codec is loaded at the first call, since most nodes never get one."""

from collections.abc import Awaitable, Callable
from functools import cache, partial

from kvstore.api.errors import Unavailable, quoted
from kvstore.frontends.contexts import context_of
from kvstore.frontends.etcd import methods
from kvstore.frontends.etcd.errors import unimplemented
from kvstore.frontends.etcd.gateway import failures
from kvstore.frontends.etcd.methods import Method
from kvstore.frontends.responses import json_response
from kvstore.frontends.route import Handler, Route, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service

_PROBE_TIMEOUT_S = 0.8  # Probes commonly give up after a second.
_TEXT = b"Content-Type: text/plain; charset=utf-8\r\n"


async def _version(service: Service, request: Request, _: bytes) -> Response:
    await request.read(methods.PUBLIC_BYTES_MAX)  # Patroni sends a body, and keeps the connection.
    return json_response({"etcdserver": methods.VERSION, "etcdcluster": methods.CLUSTER_VERSION})


async def _live(service: Service, request: Request, _: bytes) -> Response:
    """A node that answers is alive. One that has no majority gains nothing by a restart."""
    return Response(200, _TEXT, b"ok\n")


async def _ready(service: Service, request: Request, _: bytes) -> Response:
    needs_majority = b"exclude=linearizable_read" not in request.query.split(b"&")
    try:
        await service.members.check_health(context_of(request, _PROBE_TIMEOUT_S), needs_majority)
    except Unavailable as error:
        return Response(503, _TEXT, f"[-]linearizable_read failed: {error.message}\n".encode())
    return Response(200, _TEXT, b"ok\n")


async def _unserved(advice: str, service: Service, request: Request, _: bytes) -> Response:
    await request.read()
    raise unimplemented(quoted(request.path), advice)


def _handler_of(method: Method) -> Handler[Service]:
    @cache
    def load() -> Callable[[Service, Request], Awaitable[Response | None]]:
        from kvstore.frontends.etcd.gateway import handlers

        return handlers.Handler(method).serve

    return lambda service, request, _: load()(service, request)


def _posts(paths: str, rule: Rule, handler: Handler[Service]) -> list[Route]:
    return [
        Route("POST", f"/{version}/{path}", rule, handler, render_error=failures.render)
        for version in ("v3", "v3beta")
        for path in paths.split()
    ]


routes = [
    Route("GET", "/version", Rule.PUBLIC, _version, render_error=failures.render),
    Route("GET", "/livez", Rule.PUBLIC, _live),
    Route("GET", "/readyz", Rule.PUBLIC, _ready),
]
for _method in methods.METHODS:
    routes += _posts(_method.json_paths, _method.rule, _handler_of(_method))
for _, _paths, _advice in methods.UNSERVED:
    routes += _posts(_paths, Rule.TOKEN, partial(_unserved, _advice))
