"""`/v1/locks`."""

from msgspec import UNSET

from kvstore.api import limits
from kvstore.api import operations as ops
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
from kvstore.state.listing import HeldLock, OwnedClaim

routes = Routes[Service]()


class LockPageOptions(PageOptions, frozen=True):
    claims: bool = False


class ClaimOptions(ReadOptions, frozen=True):
    after: requests.Natural = 0


class ReleaseOptions(WriteOptions, frozen=True, kw_only=True):
    fence: requests.Natural


@routes.add("GET /v1/locks", Rule.ADMIN, "List the locks that are held", replies.LockPage,
            query=(LockPageOptions,), headers=SEEN)  # fmt: skip
async def list_locks(service: Service, request: Request, _: bytes) -> Response:
    """They come in order of name, each with its oldest holder. The pages are not a snapshot, but a
    lock that is held from the first page to the last appears exactly once.
    """
    options = parse(query_of(request), LockPageOptions)
    context, seen = start_read(service, request, options)
    names, limit = options.to_page(service.cluster)
    page = await service.locks.list_all(context, names, limit, options.search, options.claims)
    cursor = cursor_for(page.rest, service.cluster)
    return exchange.show(service, seen, replies.LockPage([*map(_held, page.items)], cursor))


@routes.add("POST /v1/locks/{name}", Rule.KEYS, "Take a lock, or wait for it", replies.Granted,
            query=(WriteOptions,), body=lease_forms.Acquire, headers=ONCE,
            statuses=(409, *WRITE_STATUSES))  # fmt: skip
async def acquire_lock(service: Service, request: Request, name: bytes) -> Response:
    """The reply is 409 `lock_busy` if the lock is not granted within `wait`.

    A lease that was made for a waiter ends when the waiter leaves the queue. If a waiter with a
    `ttl` and no `Idempotency-Key` has disconnected by the time of its grant, the lock is
    released at once.
    """
    options = parse(query_of(request), WriteOptions)
    form = requests.decode(lease_forms.ACQUIRE, await request.read())
    acquire, seen = form.to_operation(name), seen_by(service, request)
    context = context_of(request, max(options.timeout, min(form.wait, limits.WRITE_TIMEOUT_S_MAX)))
    try:
        outcome = await service.locks.acquire(context, acquire, idempotency_key_of(request))
    finally:
        request.began_s += context.queued_ms / 1000  # The wait is no part of the node's latency.
    return await exchange.respond(service, seen, outcome)


@routes.add("GET /v1/locks/{name}", Rule.KEYS, "Show who holds a lock and who waits",
            replies.Claims, query=(ClaimOptions,), headers=SEEN)  # fmt: skip
async def get_lock(service: Service, request: Request, name: bytes) -> Response:
    """While the reply has `more`, ask again with `after` set to the last fence.

    Only an admin sees `by` and `token_id` on the claims of other access tokens.
    """
    options = parse(query_of(request), ClaimOptions)
    context, seen = start_read(service, request, options)
    name = requests.check_key(name, "lock's name")
    found, more = await service.locks.get(context, name, options.after)
    return exchange.show(service, seen, replies.Claims(*_holders_and_waiters(found), more or UNSET))


@routes.add("DELETE /v1/locks/{name}", Rule.KEYS, "Release a lock", replies.Released,
            query=(ReleaseOptions,), headers=ONCE, statuses=WRITE_STATUSES)  # fmt: skip
async def release_lock(service: Service, request: Request, name: bytes) -> Response:
    """`released` is false if the lock was no longer held with this fence.

    Given a waiter's fence, this ends its wait.
    """
    options = parse(query_of(request), ReleaseOptions)
    release = ops.Release(requests.check_key(name, "lock's name"), options.fence)
    return await exchange.write(service, request, release, options.timeout)


def _holders_and_waiters(
    claims: list[OwnedClaim],
) -> tuple[list[replies.Claim], list[replies.Claim]]:
    holders: list[replies.Claim] = []
    waiters: list[replies.Claim] = []
    for claim, owner in claims:
        held = claim.fence, str(claim.lease), claim.shared, claim.holder
        shown = replies.Claim(*held, **encoding.owner(*owner))
        (waiters if claim.is_waiting else holders).append(shown)
    return holders, waiters


def _held(held: HeldLock) -> replies.HeldLock:
    name, lock, (oldest, owner), claims = held
    shown = replies.HeldLock(
        oldest.fence,
        str(oldest.lease),
        lock.shared,
        oldest.holder,
        **encoding.owner(*owner),
        **encoding.named("name", name),
        holding=lock.holders,
        waiting=lock.waiters,
    )
    if claims:
        shown.holders, shown.waiters = _holders_and_waiters(claims)
    return shown
