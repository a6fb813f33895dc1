"""`/v1/history`."""

from typing import Annotated

from msgspec import Meta

from kvstore.api import limits
from kvstore.api.rest import positions, replies, requests
from kvstore.frontends.rest import encoding, exchange
from kvstore.frontends.rest.exchange import SEEN, start_read
from kvstore.frontends.rest.inputs import ReadOptions, parse, query_of
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service

routes = Routes[Service]()


class HistoryOptions(ReadOptions, frozen=True):
    limit: Annotated[int, Meta(ge=1)] = limits.PAGE_ENTRIES_DEFAULT
    cursor: str | None = None


class TimeOptions(ReadOptions, frozen=True, kw_only=True):
    at: Annotated[float, Meta(ge=0, le=1e11)]


@routes.add("GET /v1/history", Rule.TOKEN, "Find the revision at a time", replies.Revision,
            query=(TimeOptions,), headers=SEEN)  # fmt: skip
async def revision_at(service: Service, request: Request, _: bytes) -> Response:
    options = parse(query_of(request), TimeOptions)
    context, seen = start_read(service, request, options)
    revision = await service.keys.revision_at(context, options.at * 1000)
    return exchange.show(service, seen, replies.Revision(revision))


@routes.add("GET /v1/history/{key}", Rule.KEYS, "List a key's changes, newest first",
            replies.History, query=(HistoryOptions,), headers=SEEN)  # fmt: skip
async def history(service: Service, request: Request, key: bytes) -> Response:
    options, cluster = parse(query_of(request), HistoryOptions), service.cluster
    context, seen = start_read(service, request, options)
    after = (
        None if options.cursor is None else positions.read_history_cursor(options.cursor, cluster)
    )
    limit = min(options.limit, limits.PAGE_ENTRIES_MAX)
    records, last, complete = await service.keys.history(
        context, requests.check_key(key), limit, after
    )
    cursor = None if last is None else positions.write_history_cursor(service.cluster, last)
    return exchange.show(
        service, seen, replies.History([*map(encoding.event, records)], cursor, complete)
    )
