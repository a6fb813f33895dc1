"""`/v1/leases`."""

from kvstore.api import operations as ops
from kvstore.api.errors import MethodNotAllowed
from kvstore.api.rest import lease_forms, replies, requests
from kvstore.frontends.contexts import context_of
from kvstore.frontends.rest import encoding, exchange
from kvstore.frontends.rest.exchange import ONCE, SEEN, WRITE_STATUSES, seen_by, start_read
from kvstore.frontends.rest.inputs import (
    ReadOptions,
    WriteOptions,
    idempotency_key_of,
    parse,
    query_of,
)
from kvstore.frontends.rest.paging import PageOptions, cursor_for
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service

routes = Routes[Service]()

_WRITE = {"query": (WriteOptions,), "headers": ONCE, "statuses": WRITE_STATUSES}


class LeaseOptions(ReadOptions, frozen=True):
    keys: bool = False


@routes.add("GET /v1/leases", Rule.ADMIN, "List the live leases", replies.LeasePage,
            query=(PageOptions,), headers=SEEN)  # fmt: skip
async def list_leases(service: Service, request: Request, _: bytes) -> Response:
    """The oldest come first. The pages are not a snapshot, but a lease that lasts from the first
    page to the last appears exactly once.
    """
    options = parse(query_of(request), PageOptions)
    context, seen = start_read(service, request, options)
    page = await service.leases.list_all(context, *options.to_page(service.cluster), options.search)
    cursor = cursor_for(page.rest, service.cluster)
    return exchange.show(
        service, seen, replies.LeasePage([*map(encoding.owned_lease, page.items)], cursor)
    )


@routes.add("POST /v1/leases", Rule.KEYS, "Make a lease", replies.Lease, body=lease_forms.Grant,
            **_WRITE)  # fmt: skip
async def grant_lease(service: Service, request: Request, _: bytes) -> Response:
    grant = ops.Grant(requests.to_ms(requests.decode(lease_forms.GRANT, await request.read()).ttl))
    context, seen = context_of(request, _timeout_of(request)), seen_by(service, request)
    outcome = await service.leases.grant(context, grant, idempotency_key_of(request))
    return await exchange.respond(service, seen, outcome)


@routes.add("POST /v1/leases/{id}/renew", Rule.KEYS, "Renew a lease", replies.Lease,
            label="/v1/leases/{id}", **_WRITE)  # fmt: skip
async def renew_lease(service: Service, request: Request, rest: bytes) -> Response:
    lease, _, verb = rest.partition(b"/")
    if verb != b"renew":
        why = "to renew a lease, POST to /v1/leases/{id}/renew"
        raise MethodNotAllowed(why, allowed=b"GET, HEAD, DELETE, OPTIONS")
    renew = ops.Renew(requests.lease_id(lease))
    return await exchange.write(service, request, renew, _timeout_of(request))


@routes.add("GET /v1/leases/{id}", Rule.KEYS, "Show a lease", replies.OwnedLease,
            query=(LeaseOptions,), headers=SEEN)  # fmt: skip
async def get_lease(service: Service, request: Request, lease: bytes) -> Response:
    """With `keys=true` it lists the lease's keys, if the access token may read them all."""
    lease_id, options = requests.lease_id(lease), parse(query_of(request), LeaseOptions)
    context, seen = start_read(service, request, options)
    owned, keys = await service.leases.get(context, lease_id, options.keys)
    shown = encoding.owned_lease(owned)
    if options.keys:
        shown.keys = [replies.Key(**encoding.named("key", key)) for key in keys]
    return exchange.show(service, seen, shown)


@routes.add("DELETE /v1/leases/{id}", Rule.KEYS, "End a lease, with its keys and locks",
            replies.EndedLease, **_WRITE)  # fmt: skip
async def revoke_lease(service: Service, request: Request, lease: bytes) -> Response:
    revoke = ops.Revoke(requests.lease_id(lease))
    return await exchange.write(service, request, revoke, _timeout_of(request))


def _timeout_of(request: Request) -> float:
    return parse(query_of(request), WriteOptions).timeout
