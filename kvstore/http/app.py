"""Route requests, and turn errors into replies.

A key is the rest of the raw path, percent-decoded exactly once.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn, Protocol
from urllib.parse import unquote_to_bytes

import lmdb

from kvstore.api.errors import Forbidden, KVError, NoSuchRoute, quoted
from kvstore.http.bridge import Bridge
from kvstore.http.guard import Guard
from kvstore.http.keys import KeyHandlers
from kvstore.http.members import Backup, MemberHandlers, send_backup
from kvstore.http.operating import OperatingHandlers
from kvstore.http.request import Request
from kvstore.http.response import Response, error_response
from kvstore.http.server import Server
from kvstore.http.sessions import SessionHandlers
from kvstore.http.tenure import TenureHandlers
from kvstore.http.transactions import TransactionHandlers
from kvstore.http.watches import WatchHandlers
from kvstore.node import Node
from kvstore.storage.errors import Damaged

log = logging.getLogger("kvstore")

Handler = Callable[[Request, bytes], Awaitable[Response | None]]


class Runner(Protocol):
    def wake(self) -> None: ...
    def peer_addresses(self) -> dict[int, str]: ...
    def fail(self, error: BaseException) -> NoReturn: ...


def make_server(node: Node, runner: Runner, host_names: list[str], backup: Backup) -> Server:
    bridge = Bridge(node.service, runner.wake)
    keys, operating = KeyHandlers(bridge), OperatingHandlers(node, bridge, runner.peer_addresses)
    transactions = TransactionHandlers(bridge)
    tenure, watches = TenureHandlers(bridge), WatchHandlers(bridge, runner.wake)
    sessions = SessionHandlers(bridge, node.sessions)
    members = MemberHandlers(node.member, bridge, runner.peer_addresses)
    # A path that ends in a slash takes the rest as its argument.
    routes: dict[str, dict[str, Handler]] = {
        "/v1/kv/": {"GET": keys.get, "PUT": keys.put, "DELETE": keys.delete, "POST": keys.add},
        "/v1/kv": {"GET": keys.list, "DELETE": keys.delete_range},
        "/v1/txn": {"POST": keys.txn},
        "/v1/batch": {"POST": keys.batch},
        "/v1/transactions": {"POST": transactions.begin, "GET": transactions.inspect},
        "/v1/transactions/": {"POST": transactions.step, "DELETE": transactions.abort},
        "/v1/watch": {"GET": watches.watch},
        "/v1/history": {"GET": watches.revision_at},
        "/v1/history/": {"GET": watches.history},
        "/v1/leases": {"POST": tenure.grant},
        "/v1/leases/": {"POST": tenure.renew, "GET": tenure.lease, "DELETE": tenure.revoke},
        "/v1/locks/": {"POST": tenure.acquire, "GET": tenure.lock, "DELETE": tenure.release},
        "/v1/sessions/": {"GET": sessions.get, "PUT": sessions.put, "DELETE": sessions.delete},
        "/v1/members": {"POST": members.add},
        "/v1/members/": {"DELETE": members.remove},
        "/v1/backup": {"GET": partial(send_backup, backup)},
        "/v1/time": {"GET": operating.time},
        "/v1/status": {"GET": operating.status},
        "/health": {"GET": operating.health},
    }
    table = {path.encode(): _with_head(methods) for path, methods in routes.items()}
    check_origin = Guard(host_names).check

    async def handle(request: Request) -> Response | None:
        path = request.path
        split = path.find(b"/", 4) + 1 or len(path)
        try:
            check_origin(request.headers)
            methods = table.get(path[:split], _NO_METHODS)
            if (handler := methods.get(request.method)) is None:
                raise _no_such_route(request.method, path, methods)
            rest = path[split:]
            return await handler(request, unquote_to_bytes(rest) if b"%" in rest else rest)
        except KVError as error:
            token = b"" if isinstance(error, Forbidden) else _token_after_error(bridge, request)
            return error_response(error, token)
        except (Damaged, lmdb.Error) as error:
            runner.fail(error)
        except Exception:
            log.exception("internal error in %s %s", request.method.decode(), quoted(path[:split]))
            return error_response(KVError("internal error; the node's log has the details"))

    return Server(handle)


_NO_METHODS: dict[bytes, Handler] = {}


def _with_head(methods: dict[str, Handler]) -> dict[bytes, Handler]:
    table = {method.encode(): handler for method, handler in methods.items()}
    return table | {b"HEAD": methods["GET"]} if "GET" in methods else table


def _no_such_route(method: bytes, path: bytes, methods: dict[bytes, Handler]) -> NoSuchRoute:
    if methods:
        taken = b", ".join(methods).decode()
        return NoSuchRoute(f"{quoted(path)} takes {taken}, not {method.decode()}")
    return NoSuchRoute(f"there is nothing at {quoted(path)}; keys are under /v1/kv/")


def _token_after_error(bridge: Bridge, request: Request) -> bytes:
    """So that a client can always replace its token with the reply's. A bad one gets none."""
    try:
        seen = bridge.seen_by(request)
    except KVError:
        return b""
    service = bridge.service
    return bridge.token_header(seen, service.revision) if service.cluster else b""
