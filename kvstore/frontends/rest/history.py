"""`/v1/history` and `/v1/changes`."""

from typing import Annotated

from msgspec import Meta

from kvstore.api import limits
from kvstore.api.operations import END, Range
from kvstore.api.rest import positions, replies, requests
from kvstore.frontends.rest import encoding, exchange
from kvstore.frontends.rest.exchange import SEEN, start_read
from kvstore.frontends.rest.inputs import ReadOptions, parse, query_of, take
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.futures import in_slices
from kvstore.service.service import Service
from kvstore.state import change_log
from kvstore.state.spans import as_range
from kvstore.state.steps import Steps

routes = Routes[Service]()

_UnixTime = Annotated[float, Meta(ge=0, le=1e11)]


class HistoryOptions(ReadOptions, frozen=True):
    limit: Annotated[int, Meta(ge=1)] = limits.PAGE_ENTRIES_DEFAULT
    cursor: str | None = None


class TimeOptions(ReadOptions, frozen=True, kw_only=True):
    at: _UnixTime


class ChangeOptions(requests.Keys, kw_only=True):
    since: _UnixTime | None = None
    until: _UnixTime | None = None
    after: requests.Natural | None = None
    revision: requests.Natural | None = None
    previous: bool = False
    keys_only: bool = False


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
    """`complete` is true on a page that reaches the key's creation."""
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


@routes.add("GET /v1/changes", Rule.KEYS, "List the changes to many keys, newest first",
            replies.Changes, query=(ChangeOptions, HistoryOptions), headers=SEEN)  # fmt: skip
async def list_changes(service: Service, request: Request, _: bytes) -> Response:
    """Give a `key`, a `prefix`, or `start` and `end`. By default it covers every key. `after` and
    `revision` bound the changes by revision, and `since` and `until` by time.

    `complete` is false if the history has been trimmed within those bounds. A page is slow only if
    the range has very many keys, and very many other keys changed in that time.
    """
    parameters, cluster = query_of(request), service.cluster
    options, form = take(parameters, HistoryOptions), parse(parameters, ChangeOptions)
    context, seen = start_read(service, request, options)
    cursor = options.cursor
    query = change_log.Query(
        as_range(form.to_key() or form.to_range() or Range(b"", END)),
        min(options.limit, limits.PAGE_ENTRIES_MAX),
        after=form.after,
        revision=form.revision,
        since_ms=None if form.since is None else _to_ms(form.since),
        until_ms=None if form.until is None else _to_ms(form.until),
        before_serial=None if cursor is None else positions.read_history_cursor(cursor, cluster),
        previous=form.previous,
        keys_only=form.keys_only,
    )
    page = await service.keys.changes(context, query)
    events, last = await in_slices(_events(page, query)), page.last_serial
    cursor = None if last is None else positions.write_history_cursor(cluster, last)
    return exchange.show(service, seen, replies.Changes(events, cursor, page.complete))


def _to_ms(seconds: float) -> float:
    """A time that was copied from a timestamp must not fall into the millisecond before."""
    return round(1000 * seconds, 2)


def _events(page: change_log.Page, query: change_log.Query) -> Steps[list[replies.Event]]:
    events = []
    for record, replaced in page.changes:
        events.append(event := encoding.event(record, query.keys_only))
        if query.previous:
            event.previous = encoding.entry(replaced, query.keys_only) if replaced else None
        yield 1
    return events
