"""`/v1/quotas`."""

from typing import Annotated

from msgspec import Meta

from kvstore.api import limits
from kvstore.api.operations import SetQuota
from kvstore.api.rest import replies, requests
from kvstore.frontends.contexts import context_of
from kvstore.frontends.rest import exchange, preconditions
from kvstore.frontends.rest.encoding import named
from kvstore.frontends.rest.exchange import ONCE, SEEN, WRITE_STATUSES, seen_by, start_read
from kvstore.frontends.rest.inputs import (
    ReadOptions,
    WriteOptions,
    idempotency_key_of,
    parse,
    query_of,
)
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service

routes = Routes[Service]()

_WRITE = {"headers": ONCE, "statuses": WRITE_STATUSES}


class QuotaOptions(WriteOptions, frozen=True, kw_only=True):
    prefix_base64: Annotated[bytes, Meta(max_length=limits.QUOTA_PREFIX_BYTES_MAX)]


class NewQuotaOptions(QuotaOptions, frozen=True, kw_only=True):
    max_bytes: requests.Natural


@routes.add("GET /v1/quotas", Rule.TOKEN, "List the quotas on prefixes that the token may read",
            replies.Quotas, query=(ReadOptions,), headers=SEEN)  # fmt: skip
async def list_quotas(service: Service, request: Request, _: bytes) -> Response:
    context, seen = start_read(service, request, parse(query_of(request), ReadOptions))
    shown = [
        replies.Quota(**named("prefix", it.prefix), max_bytes=it.bytes_max, used_bytes=it.used)
        for it in await service.quotas.list_visible(context)
    ]
    return exchange.show(service, seen, replies.Quotas(shown))


@routes.add("PUT /v1/quotas", Rule.ADMIN, "Limit the bytes under a prefix", replies.Revision,
            query=(NewQuotaOptions,), **_WRITE)  # fmt: skip
async def set_quota(service: Service, request: Request, _: bytes) -> Response:
    options = parse(query_of(request), NewQuotaOptions)
    return await _change(service, request, options, options.max_bytes)


@routes.add("DELETE /v1/quotas", Rule.ADMIN, "Remove the quota on a prefix", replies.Deleted,
            query=(QuotaOptions,), **_WRITE)  # fmt: skip
async def remove_quota(service: Service, request: Request, _: bytes) -> Response:
    return await _change(service, request, parse(query_of(request), QuotaOptions), None)


async def _change(
    service: Service, request: Request, options: QuotaOptions, bytes_max: int | None
) -> Response:
    preconditions.refuse(request)
    context, seen = context_of(request, options.timeout), seen_by(service, request)
    change = SetQuota(options.prefix_base64, bytes_max)
    outcome = await service.quotas.set(context, change, idempotency_key_of(request))
    return await exchange.respond(service, seen, outcome)
