"""Find a request's route, hold it to the route's rule, and turn errors into replies."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from urllib.parse import unquote_to_bytes

import lmdb

from kvstore.api import paths
from kvstore.api.errors import (
    Forbidden,
    KVError,
    MethodNotAllowed,
    NoSuchRoute,
    Unauthenticated,
    quoted,
)
from kvstore.auth.caller import ANYONE
from kvstore.frontends.contexts import context_of, credential_of
from kvstore.frontends.etcd.gateway import routes as etcd
from kvstore.frontends.origin_check import OriginCheck
from kvstore.frontends.responses import error_response
from kvstore.frontends.rest import exchange, members
from kvstore.frontends.rest import process as process_routes
from kvstore.frontends.rest import routes as rest
from kvstore.frontends.route import Route, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.net.request_metrics import DASHBOARD
from kvstore.storage.errors import Damaged

log = logging.getLogger("kvstore")

_PUBLIC, _TOKEN, _ADMIN = Rule.PUBLIC, Rule.TOKEN, Rule.ADMIN  # Looking one up is slow.
_PERCENT = ord("%")  # Searching for a byte is much quicker than for a string.
_VERSION_BYTES = len(b"/v1/")
_ALL_METHODS = b"GET", b"HEAD", b"PUT", b"POST", b"DELETE"
_Methods = dict[bytes, tuple[Route, Callable[[Request, bytes], Awaitable[Response | None]]]]


class Router:
    def __init__(
        self, process: process_routes.Process, host_names: list[str], allowed_hosts: Iterable[str]
    ) -> None:
        self._process = process
        self._service = process.service
        self._tokens = process.service.tokens
        self._check_origin = OriginCheck(host_names, allowed_hosts).check
        self._by_path: dict[bytes, _Methods] = {}
        self._by_stem: dict[bytes, _Methods] = {}  # By what comes before the path's argument.
        self._add(rest.routes, process.service)
        self._add(rest.host_routes, process_routes.Host(process))
        self._add(etcd.routes, process.service)

    async def handle(self, request: Request) -> Response | None:
        route, request.caller = None, ANYONE
        stem = request.path[: request.path.find(b"/", _VERSION_BYTES) + 1]
        if (methods := self._by_stem.get(stem)) is None:
            stem, methods = self._look_up(request.path)
        try:
            self._check_origin(request, needs_token := self._tokens.are_required)
            if (found := methods.get(request.method)) is None:
                if plain := paths.percent_encoded(request.path.decode("latin-1")):
                    request.path = plain.encode()
                    return await self.handle(request)
                return await self._answer_other_method(request, methods)
            route, handler = found
            is_dashboards = b"kv-dashboard" in request.headers
            request.route = DASHBOARD if is_dashboards else route.label or route.path
            if needs_token and route.rule is not _PUBLIC:
                if not (credential := credential_of(request)):
                    raise _no_token()
                request.caller = self._tokens.find(credential) or await self._tokens.authenticate(
                    credential, touches_keys=route.rule is not _TOKEN
                )
                if route.rule is _ADMIN:
                    request.caller.check_admin()
            rest = request.path[len(stem) :]
            return await handler(request, unquote_to_bytes(rest) if _PERCENT in rest else rest)
        except KVError as error:
            return self._refusal(request, route, error)
        except (Damaged, lmdb.Error) as error:
            self._process.fail(error)
        except Exception:
            log.exception("internal error in %s %s", request.method.decode(), quoted(stem))
            internal = KVError("internal error; the node's log has the details")
            return self._refusal(request, route, internal)

    def _add(self, routes: list[Route], target: object) -> None:
        for route in routes:
            stem, has_argument, _ = route.path.encode().partition(b"{")
            methods = (self._by_stem if has_argument else self._by_path).setdefault(stem, {})
            methods[route.method.encode()] = route, partial(route.handler, target)
            if route.method == "GET":
                methods[b"HEAD"] = methods[b"GET"]

    def _look_up(self, path: bytes) -> tuple[bytes, _Methods]:
        """For a route that the first two segments do not name: what does, and its methods."""
        if methods := self._by_path.get(path):
            return path, methods
        all_but_last = path[: path.rfind(b"/") + 1]
        return all_but_last, self._by_stem.get(all_but_last, {})

    async def _answer_other_method(self, request: Request, methods: _Methods) -> Response:
        """For a method that no route has at this path. A balancer's health check is an OPTIONS."""
        path, is_options = request.path, request.method == b"OPTIONS"
        if not (methods or (is_options and path == b"*")):
            raise NoSuchRoute(f"there is nothing at {quoted(path)}; keys are under /v1/kv/")
        taken = b", ".join([*(methods or _ALL_METHODS), b"OPTIONS"])
        if not is_options:
            why = f"{quoted(path)} takes {taken.decode()}, not {request.method.decode()}"
            raise MethodNotAllowed(why, taken)
        if path == b"/health":
            await members.health(self._service, request, b"")
        elif path in (b"/", b"*"):
            await self._service.members.check_health(context_of(request), needs_majority=False)
        return Response(200, b"Allow: %s\r\n" % taken, b"")

    def _refusal(self, request: Request, route: Route | None, error: KVError) -> Response:
        if route and route.render_error:
            return route.render_error(error)
        if isinstance(error, Forbidden) or not self._tokens.allows(request.caller):
            return error_response(error)
        return error_response(error, self._position_after_error(request))

    def _position_after_error(self, request: Request) -> bytes:
        """So that a client can always replace its `KV-Token`. One that is bad gets none back."""
        service = self._service
        try:
            seen = exchange.seen_by(service, request)
        except KVError:
            return b""
        return exchange.position_header(service, seen, service.revision) if service.cluster else b""


def _no_token() -> Unauthenticated:
    return Unauthenticated("this needs an access token: send Authorization: Bearer TOKEN")
