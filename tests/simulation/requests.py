"""What clients ask of a simulated node. It all goes through the production `Service`.

Each request returns a future. Its result is a `Failure` where a real client would get a 429, 503 or
504, or lose its connection; and the error itself for any other refusal.
"""

from kvstore.api.errors import HistoryTrimmed, KVError, OutcomeUnknown, Overloaded, Unavailable
from kvstore.auth.caller import ANYONE, Caller
from kvstore.service.context import RequestContext
from kvstore.state.results import Outcome
from kvstore.transactions import calls
from kvstore_cluster.membership.reconfiguration import decode_result
from kvstore_cluster.sim.scheduler import Future
from kvstore_cluster.waiting import Failure
from tests.replies import Reply

TIMEOUT_MS = 5000

_FAILURES = {
    OutcomeUnknown: Failure.UNKNOWN,
    Overloaded: Failure.OVERLOADED,
    Unavailable: Failure.UNAVAILABLE,
}


class Requests:
    """The part of `Server` that stands for the front ends."""

    def write(self, command, timeout_ms=TIMEOUT_MS, token=0):
        return self.ask(lambda service, it: service.write(it, command), timeout_ms, token=token)

    def call(self, call, timeout_ms=TIMEOUT_MS):
        """Make a call about an interactive transaction, with the token that it names."""

        def start(service, context):
            transactions = service.transactions
            match call:
                case calls.Begin():
                    return transactions.begin(context, call)
                case calls.Continue():
                    return transactions.step(context, call.transaction, call.step)
                case calls.Abort():
                    return transactions.abort(context, call.transaction)
            return transactions.inspect(context)

        return self.ask(start, timeout_ms, token=getattr(call, "token", 0))

    def take(self, take, wait_ms=0, key=b"", **options):
        """`TakenJobs`, or a `Failure`."""
        return self.ask(lambda service, it: service.queues.take(it, take, wait_ms, key), **options)

    def change_members(self, change, timeout_ms=TIMEOUT_MS):
        """The protocol's own `Outcome`, so that a story can look at its refusal."""

        async def start(service, context):
            answer = await service.start(self.member.change_members, change, context.deadline_ms)
            return answer if isinstance(answer, Failure) else decode_result(answer)

        return self.ask(start, timeout_ms)

    def read(self, start, timeout_ms=TIMEOUT_MS, causal_from=None):
        async def look(service, context):
            try:
                found = await start(service, context)
            except HistoryTrimmed:
                return Failure.UNAVAILABLE
            failed = isinstance(found, Outcome) and not found.succeeded
            return Failure.UNAVAILABLE if failed else found

        return self.ask(look, timeout_ms, Failure.UNAVAILABLE, causal_from=causal_from)

    def write_session(self, write, timeout_ms=TIMEOUT_MS, token=None):
        async def start(service, context):
            try:
                return await service.sessions.write(context, write, token or {})
            except (OutcomeUnknown, Overloaded):
                raise
            except KVError:
                return Failure.UNAVAILABLE

        return self.ask(start, timeout_ms)

    def read_session(self, place, timeout_ms=TIMEOUT_MS, token=None):
        """The values of one key's versions, in order of their bytes."""

        async def start(service, context):
            read = await service.sessions.get(context, place, token or {})
            return sorted(version.value for version in read.found)

        return self.read(start, timeout_ms)

    def tell(self, event):
        """Report what a connection did, by calling `event(service)`."""
        self.report(lambda: event(self.service))

    def ask(self, start, timeout_ms=TIMEOUT_MS, if_lost=Failure.UNKNOWN, token=0, **context):
        """Run the coroutine `start(service, context)`. An `Outcome` comes back as a `Reply`."""

        async def handle(service):
            stored = self.node.apply_loop.machine.access.tokens
            caller = Caller(stored[token]) if token else ANYONE
            asked = RequestContext(caller, self.now_ms() + timeout_ms, **context)
            try:
                result = await self._drive(start(service, asked))
            except KVError as error:
                return next(
                    (it for kind, it in _FAILURES.items() if isinstance(error, kind)), error
                )
            return Reply.of(result) if isinstance(result, Outcome) else result

        return self.serve(handle, if_lost)

    def serve(self, handle, if_lost):
        async def serve():
            await self.sleep(self.process, 0.2)
            result = await handle(self.service)
            del self._requests[request]
            request.set_result(result)

        request = Future()
        if self.up:
            self._requests[request] = if_lost
            self.process.spawn(serve())
        else:
            request.set_result(Failure.UNAVAILABLE)
        return request

    async def _drive(self, job):
        """What `kvstore.net.scheduler` does in real life."""
        try:
            while True:
                if (awaited := job.send(None)) is None:
                    await self.sleep(self.process, 1)
                else:
                    awaited.job, awaited.resume = job, (ready := Future()).set_result
                    await ready
        except StopIteration as stop:
            return stop.value
