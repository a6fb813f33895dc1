"""`/v1/transactions`."""

from random import SystemRandom

from kvstore.api import operations as ops
from kvstore.api.errors import KVError
from kvstore.api.rest import positions, replies
from kvstore.api.rest import transaction_forms as forms
from kvstore.frontends.contexts import context_of
from kvstore.frontends.rest import exchange, inputs
from kvstore.frontends.rest.exchange import ONCE, SEEN, WRITE_STATUSES
from kvstore.frontends.rest.inputs import WriteOptions, idempotency_key_of
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service
from kvstore.transactions import calls

routes = Routes[Service]()

_STEP = {"query": (WriteOptions,), "statuses": (404, 409, 412, *WRITE_STATUSES)}
_ASKS_PRIMARY = {"query": (WriteOptions,), "headers": SEEN, "statuses": (504,)}
_random_bits = SystemRandom().getrandbits


@routes.add("POST /v1/transactions", Rule.KEYS, "Begin an interactive transaction",
            replies.StepResults, body=forms.Begin, headers=ONCE, **_STEP)  # fmt: skip
async def begin(service: Service, request: Request, _: bytes) -> Response:
    """The body may hold the first step.

    `idle_timeout` replaces both limits on the pause between steps. A transaction that takes locks
    is aborted at once if its connection closes before its first reply.

    One that grows is aborted while all open transactions hold 512 MiB. A `timestamp` transaction is
    aborted once others have touched 200,000 keys, where each counts once more for each KiB.
    """
    form = await inputs.decode(forms.BEGIN, await exchange.read_operations(service, request))
    mode, step, locks = calls.Mode(form.to_mode()), _to_step(service, form), form.lock or []
    spans = list(zip(forms.to_spans(locks), locks, strict=True))
    begin = calls.Begin(
        _random_bits(63),
        mode,
        step,
        shared=[span for span, lock in spans if lock.shared],
        exclusive=[span for span, lock in spans if not lock.shared],
        timeout_ms=form.timeout and 1000 * form.timeout,
        idle_timeout_ms=form.idle_timeout and 1000 * form.idle_timeout,
    )
    writes_now = step.commit and ops.may_write(step.work)
    context, seen = exchange.start_run(service, request, writes_now or not step.commit)
    key = idempotency_key_of(request) if writes_now else b""
    outcome = await service.transactions.begin(context, begin, key)
    return await exchange.respond(service, seen, outcome)


@routes.add("GET /v1/transactions", Rule.ADMIN, "Show what open transactions hold and wait for",
            replies.OpenTransactions, **_ASKS_PRIMARY)  # fmt: skip
async def list_transactions(service: Service, request: Request, _: bytes) -> Response:
    """It lists the oldest 200, and the plain writes that they block."""
    context, seen = exchange.start_run(service, request, writes=True)
    return await exchange.respond(service, seen, await service.transactions.inspect(context))


@routes.add("POST /v1/transactions/{id}", Rule.KEYS, "Take a step, or commit",
            replies.StepResults, body=forms.StepForm, headers=SEEN, **_STEP)  # fmt: skip
async def step(service: Service, request: Request, name: bytes) -> Response:
    """The `timeout` parameter bounds this step's wait for locks.

    Any error, or a false `if`, aborts the transaction. The operations of the committing step
    run at the commit, on the newest data. An `append` in an earlier step has an empty result,
    and its key is in the commit's `appended`.

    A repeated `step` number gets the earlier results. Repeat a commit with the same operations,
    because large results are rebuilt from them. A repeated commit that wrote nothing may be
    told `transaction_lost`.
    """
    transaction = _to_id(service, name)
    try:
        step = _to_step(service, await inputs.decode(forms.STEP, await request.read()))
        context, seen = exchange.start_run(service, request, writes=True)
    except KVError as error:
        await service.transactions.on_refused_step(context_of(request), transaction, error)
        raise
    outcome = await service.transactions.step(context, transaction, step)
    return await exchange.respond(service, seen, outcome)


@routes.add("DELETE /v1/transactions/{id}", Rule.KEYS, "Abort a transaction", replies.Ending,
            **_ASKS_PRIMARY)  # fmt: skip
async def abort(service: Service, request: Request, name: bytes) -> Response:
    transaction = _to_id(service, name)
    context, seen = exchange.start_run(service, request, writes=True)
    outcome = await service.transactions.abort(context, transaction)
    return await exchange.respond(service, seen, outcome)


def _to_id(service: Service, name: bytes) -> calls.TransactionId:
    transaction = calls.TransactionId.parse(name.decode(errors="replace"))
    positions.check_cluster("transaction", transaction.cluster, service.cluster)
    return transaction


def _to_step(service: Service, form: forms.StepForm) -> calls.TransactionStep:
    work = form.to_txn(service.cluster)
    number = -1 - _random_bits(62) if form.step is None else form.step
    return calls.TransactionStep(number, work, forms.to_spans(form.release), form.commit)
