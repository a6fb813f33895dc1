"""How a route is described. The router and the OpenAPI document are both made from this.

What follows a path's first `{` is handed to the handler, percent-decoded exactly once. After two
segments, as in `/v1/kv/{key}`, that may hold slashes. Elsewhere it is one segment.
"""

from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import Any, Generic, NamedTuple, TypeVar

from kvstore.api.errors import KVError
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response

T = TypeVar("T")
Handler = Callable[[T, Request, bytes], Awaitable[Response | None]]
Content = dict[str, Any]  # Types by media type.


class Rule(Enum):
    PUBLIC = auto()
    TOKEN = auto()  # Any valid one.
    KEYS = auto()  # A valid token, which the service checks against what is touched.
    ADMIN = auto()


class Route(NamedTuple):
    method: str  # GET takes HEAD too.
    path: str
    rule: Rule
    handler: Handler[Any]
    name: str = ""
    summary: str = ""
    reply: type | Content | None = None
    query: tuple[type, ...] = ()
    body: type | Content | None = None
    headers: tuple[str, ...] = ()
    reply_headers: tuple[str, ...] = ()
    statuses: tuple[int, ...] = ()  # Besides 200, and the errors that any request can get.
    unused: tuple[str, ...] = ()  # Fields of the query's forms that have no meaning here.
    defaults: tuple[tuple[str, object], ...] = ()  # In place of the forms'. None removes one.
    label: str = ""  # Its name in the metrics, if that is not its path.
    render_error: Callable[[KVError], Response] | None = None  # If errors have another shape.


class Routes(list[Route], Generic[T]):
    """Routes whose handlers take a `T`, a request, and the rest of its path."""

    def add(
        self, request_line: str, rule: Rule, summary: str, reply: type | Content, **more: Any
    ) -> Callable[[Handler[T]], Handler[T]]:
        """A decorator. `more` has other fields of `Route`; the name is the handler's by default."""

        def register(handler: Handler[T]) -> Handler[T]:
            method, path = request_line.split()
            fields: dict[str, Any] = {
                "name": handler.__name__,
                "summary": summary,
                "reply": reply,
            } | more
            self.append(Route(method, path, rule, handler, **fields))
            return handler

        return register
