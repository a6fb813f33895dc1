"""`/v1/top`."""

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta

from kvstore.api import limits
from kvstore.api.rest import replies
from kvstore.frontends.contexts import context_of
from kvstore.frontends.responses import json_response
from kvstore.frontends.rest.encoding import named
from kvstore.frontends.rest.inputs import WriteOptions, parse, query_of
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service
from kvstore.usage.sampler import Measure

routes = Routes[Service]()


class TopOptions(WriteOptions, frozen=True):
    seconds: Annotated[int, Meta(ge=1, le=limits.TOP_SECONDS_MAX)] = 10
    limit: Annotated[int, Meta(ge=1, le=limits.TOP_ROWS_MAX)] = 10


@routes.add("GET /v1/top", Rule.TOKEN, "Show the busiest keys and tokens of the whole cluster",
            replies.Top, query=(TopOptions,))  # fmt: skip
async def top(service: Service, request: Request, _: bytes) -> Response:
    """An access token sees only what its grants allow."""
    options = parse(query_of(request), TopOptions)
    found = await service.top.gather(context_of(request, options.timeout), options.seconds)

    def largest(*measures: Measure) -> Iterator[tuple[Any, list[float]]]:
        """The names with the largest sums of these measures, each with its figures."""
        tables = [found.figures[measure] for measure in measures]
        rows = {name: [it.get(name, 0) for it in tables] for table in tables for name in table}
        for name in sorted(rows, key=lambda name: (-sum(rows[name]), name))[: options.limit]:
            yield name, [round(figure, 2) for figure in rows[name]]

    shown = replies.Top(options.seconds, found.nodes, found.missing, [], [], [], [])
    for key, (reads, writes) in largest(Measure.READS, Measure.WRITES):
        shown.keys.append(replies.BusyKey(**named("key", key), reads=reads, writes=writes))
    for token, (operations, refused) in largest(Measure.OPERATIONS, Measure.REFUSED):
        token_id, name = f"{token:016x}" if token else None, service.state.access.name_of(token)
        shown.tokens.append(replies.BusyToken(token_id, name or None, operations, refused))
    for key, (count, waited_ms) in largest(Measure.WAITS, Measure.WAITED_MS):
        waited = round(waited_ms / 1000, 3)
        shown.waits.append(replies.AwaitedKey(**named("key", key), count=int(count), waited=waited))
    for key, (count,) in largest(Measure.CONFLICTS):
        shown.conflicts.append(replies.ContendedKey(**named("key", key), count=int(count)))
    return json_response(shown)
