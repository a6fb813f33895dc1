"""etcd's routes. Their handlers are loaded at the first request, since most nodes never get one."""

from collections.abc import Awaitable
from functools import cache
from importlib import import_module

from kvstore.frontends.etcd.gateway import failures
from kvstore.frontends.route import Handler, Route, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service

# Paths, who may use them, and their handler in this package.
_CALLS = [
    ("kv/range", Rule.KEYS, "keys.read_range"),
    ("kv/put", Rule.KEYS, "keys.put"),
    ("kv/deleterange", Rule.KEYS, "keys.delete"),
    ("kv/txn", Rule.KEYS, "keys.txn"),
    ("kv/compaction", Rule.ADMIN, "keys.compact"),
    ("watch", Rule.KEYS, "watches.watch"),
    ("lease/grant", Rule.KEYS, "leases.grant"),
    ("lease/keepalive", Rule.KEYS, "leases.keep_alive"),
    ("lease/revoke kv/lease/revoke", Rule.KEYS, "leases.revoke"),
    ("lease/timetolive kv/lease/timetolive", Rule.KEYS, "leases.time_to_live"),
    ("lease/leases kv/lease/leases", Rule.ADMIN, "leases.leases"),
    ("lock/lock", Rule.KEYS, "locks.lock"),
    ("lock/unlock", Rule.KEYS, "locks.unlock"),
    ("maintenance/status", Rule.TOKEN, "cluster.status"),
    ("cluster/member/list", Rule.PUBLIC, "cluster.members"),
    ("auth/authenticate", Rule.PUBLIC, "cluster.authenticate"),
    (
        "auth/enable auth/disable auth/user/{call} auth/role/{call} election/{call} "
        "cluster/member/{call} maintenance/alarm maintenance/defragment maintenance/hash "
        "maintenance/snapshot maintenance/transfer-leadership",
        Rule.TOKEN,
        "cluster.unimplemented",
    ),
]


def _route(method: str, path: str, rule: Rule, name: str) -> Route:
    @cache
    def load() -> Handler[Service]:
        module, function = name.split(".")
        handler: Handler[Service] = getattr(import_module(f"{__package__}.{module}"), function)
        return handler

    def handle(service: Service, request: Request, rest: bytes) -> Awaitable[Response | None]:
        return load()(service, request, rest)

    return Route(method, path, rule, handle, render_error=failures.render)


routes = [
    _route("GET", "/version", Rule.PUBLIC, "cluster.version"),
    *(
        _route("POST", f"/{version}/{path}", rule, name)
        for version in ("v3", "v3beta")
        for paths, rule, name in _CALLS
        for path in paths.split()
    ),
]
