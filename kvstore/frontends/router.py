"""Find a request's route, hold it to the route's rule, and turn errors into replies."""

import logging
from urllib.parse import unquote_to_bytes

import lmdb

from kvstore.api import paths
from kvstore.api.errors import Forbidden, KVError, NoSuchRoute, quoted
from kvstore.frontends.origin_check import OriginCheck
from kvstore.frontends.rest.bridge import Bridge
from kvstore.frontends.rest.entrance import Entrance
from kvstore.frontends.rest.members import Backup
from kvstore.frontends.rest.routes import ROUTES, Handler, Handlers, Route, Rule, Runner
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response, error_response
from kvstore.net.http1.server import Server
from kvstore.node.node import Node
from kvstore.storage.errors import Damaged

log = logging.getLogger("kvstore")

_PUBLIC, _ADMIN = Rule.PUBLIC, Rule.ADMIN  # Looking one up is slow.
_Methods = dict[bytes, tuple[Route, Handler]]


def make_server(node: Node, runner: Runner, host_names: list[str], backup: Backup) -> Server:
    bridge = Bridge(node.service, runner.wake)
    exact, stems = _index(Handlers(node, runner, bridge, backup))
    check_origin = OriginCheck(host_names).check
    authenticator, entrance = node.service.authenticator, Entrance(bridge)

    async def handle(request: Request) -> Response | None:
        path, route = request.path, None
        if not (methods := stems.get(path[: (split := path.find(b"/", 4) + 1)])):
            split = len(path) if path in exact else path.rfind(b"/") + 1
            methods = exact.get(path) or stems.get(path[:split], {})
        try:
            check_origin(request, needs_token := authenticator.is_on)
            if (found := methods.get(request.method)) is None:
                if plain := paths.percent_encoded(path.decode("latin-1")):
                    request.path = plain.encode()
                    return await handle(request)
                raise _no_such_route(request.method, path, methods)
            (route, handler), rest = found, path[split:]
            request.route = route.path
            if needs_token and (rule := route.rule) is not _PUBLIC:
                header = request.headers.get(b"authorization", b"")
                caller = authenticator.find(header) or await entrance.admit(
                    header, rule is Rule.TOKEN
                )
                request.caller = caller
                if rule is _ADMIN:
                    caller.check_admin()
            return await handler(request, unquote_to_bytes(rest) if b"%" in rest else rest)
        except KVError as error:
            return _refusal(bridge, request, route, error)
        except (Damaged, lmdb.Error) as error:
            runner.fail(error)
        except Exception:
            log.exception("internal error in %s %s", request.method.decode(), quoted(path[:split]))
            internal = KVError("internal error; the node's log has the details")
            return _refusal(bridge, request, route, internal)

    return Server(handle)


def _index(handlers: Handlers) -> tuple[dict[bytes, _Methods], dict[bytes, _Methods]]:
    """The routes by their whole path, and those that take an argument by what comes before it."""
    exact: dict[bytes, _Methods] = {}
    stems: dict[bytes, _Methods] = {}
    for route in ROUTES:
        stem, takes_rest, _ = route.path.encode().partition(b"{")
        methods = (stems if takes_rest else exact).setdefault(stem, {})
        methods[route.method.encode()] = route, route.handler(handlers)
    for methods in (*exact.values(), *stems.values()):
        if b"GET" in methods:
            methods[b"HEAD"] = methods[b"GET"]
    return exact, stems


def _no_such_route(method: bytes, path: bytes, methods: _Methods) -> NoSuchRoute:
    if methods:
        taken = b", ".join(methods).decode()
        return NoSuchRoute(f"{quoted(path)} takes {taken}, not {method.decode()}")
    return NoSuchRoute(f"there is nothing at {quoted(path)}; keys are under /v1/kv/")


def _refusal(bridge: Bridge, request: Request, route: Route | None, error: KVError) -> Response:
    if route and route.render_error:
        return route.render_error(error)
    if isinstance(error, Forbidden) or not bridge.service.authenticator.allows(request.caller):
        return error_response(error)
    return error_response(error, _token_after_error(bridge, request))


def _token_after_error(bridge: Bridge, request: Request) -> bytes:
    """So that a client can always replace its token with the reply's. A bad one gets none."""
    try:
        seen = bridge.seen_by(request)
    except KVError:
        return b""
    service = bridge.service
    return bridge.token_header(seen, service.revision) if service.cluster else b""
