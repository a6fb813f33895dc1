"""Every route, and who may use it.

A path that ends in `{name}` hands the rest to its handler, percent-decoded exactly once. After two
segments, as in `/v1/kv/{key}`, the rest may hold slashes. Elsewhere it is one segment.
"""

from collections.abc import Awaitable, Callable
from enum import Enum, auto
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple, NoReturn, Protocol

from kvstore.api.errors import KVError
from kvstore.frontends import dashboard
from kvstore.frontends.etcd import errors as etcd_errors
from kvstore.frontends.rest.bridge import Bridge
from kvstore.frontends.rest.census import CensusHandlers
from kvstore.frontends.rest.keys import KeyHandlers
from kvstore.frontends.rest.leases import TenureHandlers
from kvstore.frontends.rest.members import Backup, MemberHandlers, send_backup
from kvstore.frontends.rest.metrics import MetricsHandler
from kvstore.frontends.rest.openapi import OpenApiHandler
from kvstore.frontends.rest.operating import OperatingHandlers
from kvstore.frontends.rest.sessions import SessionHandlers
from kvstore.frontends.rest.tokens import TokenHandlers
from kvstore.frontends.rest.transactions import TransactionHandlers
from kvstore.frontends.rest.watches import WatchHandlers
from kvstore.metrics.measures import Metric
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.node.node import Node

if TYPE_CHECKING:
    from kvstore.frontends.etcd.gateway import Gateway

Handler = Callable[[Request, bytes], Awaitable[Response | None]]


class Runner(Protocol):
    def wake(self) -> None: ...
    def peer_addresses(self) -> dict[int, str]: ...
    def measure(self) -> list[Metric]: ...
    def fail(self, error: BaseException) -> NoReturn: ...


class Handlers:
    def __init__(self, node: Node, runner: Runner, bridge: Bridge, backup: Backup) -> None:
        self.keys = KeyHandlers(bridge)
        self.transactions = TransactionHandlers(bridge)
        self.watches = WatchHandlers(bridge, runner.wake)
        self.tenure = TenureHandlers(bridge)
        self.census = CensusHandlers(node, bridge)
        self.sessions = SessionHandlers(bridge, node.sessions)
        self.members = MemberHandlers(node.member, bridge, runner.peer_addresses)
        self.backup = partial(send_backup, bridge, backup)
        self.tokens = TokenHandlers(bridge)
        self.metrics = MetricsHandler(runner.measure)
        self.openapi = OpenApiHandler()
        self.operating = OperatingHandlers(node, bridge, runner.peer_addresses)

        @cache
        def etcd() -> "Gateway":
            from kvstore.frontends.etcd.gateway import Gateway  # Most nodes are never asked for it.

            return Gateway(node, bridge, self.tenure, runner.wake, runner.peer_addresses)

        self.etcd = etcd


class Rule(Enum):
    PUBLIC = auto()
    TOKEN = auto()  # Any valid one.
    KEYS = auto()  # A valid token, which the handler or `Bridge` checks against what is touched.
    ADMIN = auto()


class Route(NamedTuple):
    method: str  # GET takes HEAD too.
    path: str
    rule: Rule
    handler: Callable[[Handlers], Handler]
    render_error: Callable[[KVError], Response] | None = None  # If errors have another shape.


def _etcd(method: str, path: str, rule: Rule, pick: Callable[["Gateway"], Handler]) -> Route:
    def handler(handlers: Handlers) -> Handler:
        return lambda request, rest: pick(handlers.etcd())(request, rest)

    return Route(method, path, rule, handler, etcd_errors.render)


_ETCD_CALLS: list[tuple[str, Rule, Callable[["Gateway"], Handler]]] = [
    ("kv/range", Rule.KEYS, lambda g: g.keys.range),
    ("kv/put", Rule.KEYS, lambda g: g.keys.put),
    ("kv/deleterange", Rule.KEYS, lambda g: g.keys.delete),
    ("kv/txn", Rule.KEYS, lambda g: g.keys.txn),
    ("kv/compaction", Rule.ADMIN, lambda g: g.keys.compact),
    ("watch", Rule.KEYS, lambda g: g.watches.watch),
    ("lease/grant", Rule.KEYS, lambda g: g.tenure.grant),
    ("lease/keepalive", Rule.KEYS, lambda g: g.tenure.keep_alive),
    ("lease/revoke kv/lease/revoke", Rule.KEYS, lambda g: g.tenure.revoke),
    ("lease/timetolive kv/lease/timetolive", Rule.KEYS, lambda g: g.tenure.time_to_live),
    ("lease/leases kv/lease/leases", Rule.ADMIN, lambda g: g.tenure.leases),
    ("lock/lock", Rule.KEYS, lambda g: g.tenure.lock),
    ("lock/unlock", Rule.KEYS, lambda g: g.tenure.unlock),
    ("maintenance/status", Rule.TOKEN, lambda g: g.cluster.status),
    ("cluster/member/list", Rule.PUBLIC, lambda g: g.cluster.members),
    ("auth/authenticate", Rule.PUBLIC, lambda g: g.cluster.authenticate),
    (
        "auth/enable auth/disable auth/user/{call} auth/role/{call} election/{call} "
        "cluster/member/{call} maintenance/alarm maintenance/defragment maintenance/hash "
        "maintenance/snapshot maintenance/transfer-leadership",
        Rule.TOKEN,
        lambda g: g.cluster.unimplemented,
    ),
]

ROUTES = [
    Route("GET", "/v1/kv/{key}", Rule.KEYS, lambda h: h.keys.get),
    Route("PUT", "/v1/kv/{key}", Rule.KEYS, lambda h: h.keys.put),
    Route("DELETE", "/v1/kv/{key}", Rule.KEYS, lambda h: h.keys.delete),
    Route("POST", "/v1/kv/{key}", Rule.KEYS, lambda h: h.keys.add),
    Route("GET", "/v1/kv", Rule.KEYS, lambda h: h.keys.list),
    Route("DELETE", "/v1/kv", Rule.KEYS, lambda h: h.keys.delete_range),
    Route("POST", "/v1/txn", Rule.KEYS, lambda h: h.keys.txn),
    Route("POST", "/v1/batch", Rule.KEYS, lambda h: h.keys.batch),
    Route("POST", "/v1/transactions", Rule.KEYS, lambda h: h.transactions.begin),
    Route("GET", "/v1/transactions", Rule.ADMIN, lambda h: h.transactions.inspect),
    Route("POST", "/v1/transactions/{id}", Rule.KEYS, lambda h: h.transactions.step),
    Route("DELETE", "/v1/transactions/{id}", Rule.KEYS, lambda h: h.transactions.abort),
    Route("GET", "/v1/watch", Rule.KEYS, lambda h: h.watches.watch),
    Route("GET", "/v1/history", Rule.TOKEN, lambda h: h.watches.revision_at),
    Route("GET", "/v1/history/{key}", Rule.KEYS, lambda h: h.watches.history),
    Route("GET", "/v1/leases", Rule.ADMIN, lambda h: h.census.leases),
    Route("POST", "/v1/leases", Rule.KEYS, lambda h: h.tenure.grant),
    Route("POST", "/v1/leases/{id}", Rule.KEYS, lambda h: h.tenure.renew),
    Route("GET", "/v1/leases/{id}", Rule.KEYS, lambda h: h.tenure.lease),
    Route("DELETE", "/v1/leases/{id}", Rule.KEYS, lambda h: h.tenure.revoke),
    Route("GET", "/v1/locks", Rule.ADMIN, lambda h: h.census.locks),
    Route("POST", "/v1/locks/{name}", Rule.KEYS, lambda h: h.tenure.acquire),
    Route("GET", "/v1/locks/{name}", Rule.KEYS, lambda h: h.tenure.lock),
    Route("DELETE", "/v1/locks/{name}", Rule.KEYS, lambda h: h.tenure.release),
    Route("GET", "/v1/sessions/{place}", Rule.KEYS, lambda h: h.sessions.get),
    Route("PUT", "/v1/sessions/{place}", Rule.KEYS, lambda h: h.sessions.put),
    Route("DELETE", "/v1/sessions/{place}", Rule.KEYS, lambda h: h.sessions.delete),
    Route("POST", "/v1/members", Rule.ADMIN, lambda h: h.members.add),
    Route("DELETE", "/v1/members/{id}", Rule.ADMIN, lambda h: h.members.remove),
    Route("POST", "/v1/tokens", Rule.ADMIN, lambda h: h.tokens.create),
    Route("GET", "/v1/tokens", Rule.ADMIN, lambda h: h.tokens.list),
    Route("DELETE", "/v1/tokens/{id}", Rule.ADMIN, lambda h: h.tokens.revoke),
    Route("GET", "/v1/backup", Rule.ADMIN, lambda h: h.backup),
    Route("GET", "/v1/time", Rule.TOKEN, lambda h: h.operating.time),
    Route("GET", "/v1/status", Rule.TOKEN, lambda h: h.operating.status),
    Route("GET", "/metrics", Rule.TOKEN, lambda h: h.metrics.scrape),
    Route("GET", "/openapi.json", Rule.PUBLIC, lambda h: h.openapi.get),
    Route("GET", "/health", Rule.PUBLIC, lambda h: h.operating.health),
    Route("GET", "/", Rule.PUBLIC, lambda h: dashboard.page),
    Route("GET", "/dashboard/{file}", Rule.PUBLIC, lambda h: dashboard.asset),
    _etcd("GET", "/version", Rule.PUBLIC, lambda g: g.cluster.version),
    *(
        _etcd("POST", f"/{version}/{path}", rule, pick)
        for version in ("v3", "v3beta")
        for paths, rule, pick in _ETCD_CALLS
        for path in paths.split()
    ),
]
