"""Handlers for `/v1/transactions`. They check a step, and relay it to the primary."""

from random import SystemRandom

from msgspec.structs import replace

from kvstore.api import limits
from kvstore.api.errors import KVError
from kvstore.api.rest import positions, requests
from kvstore.api.rest import transaction_forms as forms
from kvstore.frontends.rest import inputs
from kvstore.frontends.rest.bridge import Bridge
from kvstore.frontends.rest.inputs import WriteOptions, parse, query_of
from kvstore.net.clock import now_ms
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.transactions import calls

_random_bits = SystemRandom().getrandbits


class TransactionHandlers:
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._service = bridge.service

    async def begin(self, request: Request, _: bytes) -> Response:
        form = requests.decode(forms.BEGIN, await request.read())
        mode, step, locks = calls.Mode(form.to_mode()), self._step(request, form), form.lock or []
        spans = list(zip(forms.to_spans(locks), locks, strict=True))
        for span, lock in spans:
            (request.caller.check_read if lock.shared else request.caller.check_update)(span)
        if form.commit:  # Nobody can see it in between, so it needs no locks and no primary.
            return await self._bridge.run(request, replace(step.work, as_commit=True))
        begin = calls.Begin(
            _random_bits(63),
            mode,
            step,
            shared=[span for span, lock in spans if lock.shared],
            exclusive=[span for span, lock in spans if not lock.shared],
            timeout_ms=form.timeout and 1000 * form.timeout,
            idle_timeout_ms=form.idle_timeout and 1000 * form.idle_timeout,
            token=request.caller.id,
        )
        return await self._relay(request, begin)

    async def step(self, request: Request, name: bytes) -> Response:
        transaction, token = self._id(name), request.caller.id
        try:
            step = self._step(request, requests.decode(forms.STEP, await request.read()))
            timeout_s = _timeout_of(request)
            self._bridge.seen_by(request)
        except KVError as error:
            if not error.retryable:  # Or else a commit could go through without this step.
                deadline_ms = now_ms() + 1000 * limits.TIMEOUT_S_DEFAULT
                await self._bridge.wait_for(
                    self._service.call, calls.Abort(transaction, token), deadline_ms
                )
            raise
        return await self._bridge.call(request, calls.Continue(transaction, step, token), timeout_s)

    async def abort(self, request: Request, name: bytes) -> Response:
        caller = request.caller
        return await self._relay(request, calls.Abort(self._id(name), caller.id, caller.admin))

    async def inspect(self, request: Request, _: bytes) -> Response:
        await self._bridge.confirm(request, _timeout_of(request))
        return await self._relay(request, calls.Inspect())

    def _id(self, name: bytes) -> calls.TransactionId:
        transaction = calls.TransactionId.parse(name.decode(errors="replace"))
        positions.check_cluster("transaction", transaction.cluster, self._service.cluster)
        return transaction

    def _step(self, request: Request, form: forms.StepForm) -> calls.Step:
        work = form.to_txn(self._service.cluster)
        leases = request.caller.check(work)
        self._service.refuse_growth_if_full(work)
        number = -1 - _random_bits(62) if form.step is None else form.step
        return calls.Step(number, work, forms.to_spans(form.release), form.commit, leases)

    async def _relay(self, request: Request, call: calls.TransactionCall) -> Response:
        return await self._bridge.call(request, call, _timeout_of(request))


def _timeout_of(request: Request) -> float:
    """Checks the request's other options too."""
    inputs.refuse_preconditions(request)
    return parse(query_of(request), WriteOptions).timeout
