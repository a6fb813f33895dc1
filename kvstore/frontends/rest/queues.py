"""`/v1/queues`. Jobs are enqueued and settled by operations, in transactions and batches."""

from kvstore.api.errors import MethodNotAllowed
from kvstore.api.rest import queue_forms, replies, requests
from kvstore.frontends.contexts import context_of
from kvstore.frontends.rest import encoding, exchange
from kvstore.frontends.rest.exchange import ONCE, SEEN, seen_by, start_read
from kvstore.frontends.rest.inputs import (
    ReadOptions,
    WriteOptions,
    idempotency_key_of,
    options_of,
    parse,
    query_of,
)
from kvstore.frontends.rest.paging import PageOptions, cursor_for
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service
from kvstore.state.keys import Record
from kvstore.state.listing import QueueDepth
from kvstore.state.results import Delivery

routes = Routes[Service]()


@routes.add("GET /v1/queues", Rule.ADMIN, "List the queues that have jobs", replies.QueuePage,
            query=(PageOptions,), headers=SEEN)  # fmt: skip
async def list_queues(service: Service, request: Request, _: bytes) -> Response:
    options = parse(query_of(request), PageOptions)
    context, seen = start_read(service, request, options)
    page = await service.queues.list_all(context, *options.to_page(service.cluster), options.search)
    cursor = cursor_for(page.rest, service.cluster)
    return exchange.show(service, seen, replies.QueuePage([*map(_depth, page.items)], cursor))


@routes.add("GET /v1/queues/{queue}", Rule.KEYS, "Count a queue's jobs", replies.QueueDepth,
            query=(ReadOptions,), headers=SEEN)  # fmt: skip
async def get_queue(service: Service, request: Request, name: bytes) -> Response:
    context, seen = start_read(service, request, parse(query_of(request), ReadOptions))
    depth = await service.queues.depth(context, requests.check_queue(name))
    return exchange.show(service, seen, _depth(depth))


@routes.add("POST /v1/queues/{queue}/take", Rule.KEYS, "Take jobs, or wait for one", replies.Jobs,
            query=(WriteOptions,), body=queue_forms.Take, headers=ONCE,
            statuses=(422, 504))  # fmt: skip
async def take(service: Service, request: Request, rest: bytes) -> Response:
    """The jobs that fell due first come first. A reply ends with the job that reaches 4 MiB.

    It answers as soon as one job is ready, or with no jobs after `wait` seconds. Its jobs are
    hidden for `visibility` seconds. After an election, one whose time is up gets 2 seconds to
    be extended.

    A receipt is valid until its job is acknowledged, retried, taken again or moved to the dead
    letters. After that it fails its whole transaction with 412, even one with an `else`.

    If the client disconnects just as a job is taken, the job is put back and the attempt does
    not count. With an `Idempotency-Key` it stays taken, for the repeat. A take that got no job
    is not remembered, so its repeat tries again.

    In the `_base64` form of the path, the queue's name and `/take` are encoded together.
    """
    name, _, verb = rest.rpartition(b"/")
    if verb != b"take":
        why = "to take a job, POST to /v1/queues/{queue}/take; the other operations go to /v1/txn"
        raise MethodNotAllowed(why, allowed=b"GET, HEAD, OPTIONS")
    form = requests.decode(queue_forms.TAKE, await request.read() or b"{}")
    action, seen = form.to_operation(name), seen_by(service, request)
    context = context_of(request, options_of(request.query, WriteOptions).timeout)
    try:
        outcome, jobs = await service.queues.take(
            context, action, requests.to_ms(form.wait), idempotency_key_of(request)
        )
    finally:
        request.began_s += context.queued_ms / 1000  # The wait is no part of the node's latency.
    if not outcome.succeeded:
        return await exchange.respond(service, seen, outcome)
    return exchange.response_to(service, seen, outcome, replies.Jobs([_job(*it) for it in jobs]))


def _job(delivery: Delivery, record: Record) -> replies.Job:
    receipt = requests.write_receipt(delivery.job, delivery.receipt)
    shown = replies.Job(attempt=delivery.attempt, receipt=receipt)
    encoding.set_value(shown, record.value, record.type)
    return shown


def _depth(queue: QueueDepth) -> replies.QueueDepth:
    name, depth, dead = queue
    return replies.QueueDepth(name.decode(), depth.ready, depth.delayed, depth.taken, dead)
