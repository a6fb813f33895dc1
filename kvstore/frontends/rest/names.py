"""`/v1/names`."""

from kvstore.api.errors import InvalidRequest
from kvstore.api.operations import Range
from kvstore.api.rest import replies
from kvstore.frontends.rest import encoding, exchange
from kvstore.frontends.rest.exchange import SEEN, start_read
from kvstore.frontends.rest.inputs import parse, query_of
from kvstore.frontends.rest.paging import PageOptions, cursor_for
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service
from kvstore.state.spans import intersection

routes = Routes[Service]()


class NameOptions(PageOptions, frozen=True):
    prefix_base64: bytes = b""


@routes.add("GET /v1/names", Rule.KEYS, "Find keys by part of their names", replies.Names,
            query=(NameOptions,), headers=SEEN)  # fmt: skip
async def find_names(service: Service, request: Request, _: bytes) -> Response:
    """A page looks at only so many keys, so it may be empty. Repeat the request with `cursor` until
    that is null. The pages are not one snapshot.
    """
    options, cluster = parse(query_of(request), NameOptions), service.cluster
    context, seen = start_read(service, request, options)
    left, limit = options.to_page(cluster)
    keys = intersection(left, Range.of_prefix(options.prefix_base64))
    if keys.start > keys.end:
        raise InvalidRequest("the cursor is from a search of another prefix")
    found = await service.keys.search(context, keys, options.search_base64, limit)
    named = [replies.Key(**encoding.named("key", key)) for key in found.keys]
    page = replies.Names(named, found.examined, cursor_for(found.rest, cluster))
    return exchange.show(service, seen, page)
