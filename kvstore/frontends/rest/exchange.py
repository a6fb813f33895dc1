"""What most of our routes have in common: `KV-Token`, `Idempotency-Key`, and an outcome's reply."""

from typing import Any

from kvstore.api import values
from kvstore.api.errors import Unavailable
from kvstore.api.operations import Action, Command, Condition
from kvstore.api.rest import large_bodies, positions, replies
from kvstore.api.rest.positions import CausalPosition
from kvstore.frontends.contexts import context_of
from kvstore.frontends.responses import JSON
from kvstore.frontends.rest import encoding, preconditions
from kvstore.frontends.rest.inputs import (
    ReadOptions,
    WriteOptions,
    idempotency_key_of,
    options_of,
)
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.context import RequestContext
from kvstore.service.futures import in_slices
from kvstore.service.service import Service
from kvstore.state.results import Failed, Outcome

# For the routes' descriptions: the headers that they take, and the statuses that they can give.
SEEN = ("KV-Token",)
ONCE = (*SEEN, "Idempotency-Key")
WRITE_STATUSES = (422, 504, 507)
VALUE = {"text/plain": str, "application/json": Any, "application/octet-stream": None}

_NOTHING_SEEN = CausalPosition()


def seen_by(service: Service, request: Request) -> CausalPosition:
    if text := request.headers.get(b"kv-token"):
        return positions.read_position(text.decode("latin-1"), service.cluster)
    return _NOTHING_SEEN


def position_header(service: Service, seen: CausalPosition, revision: int = 0) -> bytes:
    """A `KV-Token` that covers what the request had seen, and the revision of its reply."""
    if revision < seen.revision:
        revision = seen.revision
    return b"KV-Token: %s\r\n" % positions.write_position(service.cluster, revision, seen.vector)


def start_read(
    service: Service, request: Request, options: ReadOptions
) -> tuple[RequestContext, CausalPosition]:
    seen = seen_by(service, request)
    causal_from = seen.revision if options.consistency == "causal" else None
    return context_of(request, options.timeout, causal_from), seen


def start_run(
    service: Service, request: Request, writes: bool
) -> tuple[RequestContext, CausalPosition]:
    """For a request of many operations, which has a read's options if it writes nothing."""
    preconditions.refuse(request)
    if not writes:
        return start_read(service, request, options_of(request.query, ReadOptions))
    timeout_s = options_of(request.query, WriteOptions).timeout
    return context_of(request, timeout_s), seen_by(service, request)


async def read_operations(service: Service, request: Request) -> bytes:
    """The body, unless its token is past its rate. Decoding would be most of a refusal's cost.

    An operation with a receipt settles a job, which the rate must not hold up.
    """
    body = await request.read()
    if request.caller.max_rate and b"receipt" not in body:
        context = context_of(request, options_of(request.query, ReadOptions).timeout)
        await service.meter.refuse_if_spent(context, body.count(b'"op"') or 1)
    return body


async def check_json(service: Service, request: Request, value: bytes, timeout_s: float) -> None:
    """For a put's value. A token that is past its rate is refused first, which costs less."""
    if request.caller.max_rate:
        await service.meter.refuse_if_spent(context_of(request, timeout_s), 1)
    if len(value) < large_bodies.BYTES_MIN:
        values.check_json(value)
    else:
        await in_slices(values.check_json_with_pauses(value))


def show(service: Service, seen: CausalPosition, reply: object) -> Response:
    """The reply to a read of the present."""
    headers = JSON + position_header(service, seen, service.revision)
    return Response(200, headers, replies.encode(reply))


async def write(
    service: Service,
    request: Request,
    action: Action,
    timeout_s: float,
    conditions: tuple[Condition, ...] = (),
    with_etag: bool = False,
) -> Response:
    seen = seen_by(service, request)
    command = Command(action, idempotency_key_of(request), conditions)
    outcome = await service.write(context_of(request, timeout_s), command)
    reply = encoding.small_reply(outcome) or await in_slices(encoding.large_reply(outcome))
    response = response_to(service, seen, outcome, reply)
    if with_etag and response.status == 200:
        response.headers += b'ETag: "%d"\r\n' % outcome.revision
    return response


async def respond(service: Service, seen: CausalPosition, outcome: Outcome) -> Response:
    reply = encoding.small_reply(outcome) or await in_slices(encoding.large_reply(outcome))
    return response_to(service, seen, outcome, reply)


def response_to(
    service: Service, seen: CausalPosition, outcome: Outcome, reply: object
) -> Response:
    status, headers = 200, JSON + position_header(service, seen, outcome.revision)
    if outcome.replayed:
        headers += b"Idempotent-Replayed: true\r\n"
    if type(outcome.result) is Failed:
        status = (error := outcome.result.error()).status
        if isinstance(error, Unavailable) and not outcome.replayed:
            headers += b"Retry-After: 1\r\n"
    return Response(status, headers, replies.encode(reply))
