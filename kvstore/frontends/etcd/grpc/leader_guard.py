"""A client that sends `hasleader: true` wants an error while its node has no primary.

That error ends the client's watches, and has Kubernetes list everything again. So it is not given
during a failover, which is just when the clients of a dead primary bring their watches here.
"""

from kvstore.frontends.etcd.errors import NO_LEADER
from kvstore.net.http2.call import Call
from kvstore.net.http2.grpc import Code, GrpcError
from kvstore.service.service import Service

# A failover is over sooner. The hub waits longer, and then ends watches with another error.
_PATIENCE_MS = 3000


class LeaderGuard:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.streams: set[Call] = set()  # Whoever serves one takes it out at its end.
        self._is_running = False
        self._is_overdue = False  # There has been no primary for longer than a failover takes.

    async def check(self, call: Call, streams: bool) -> None:
        """Wait for a primary or refuse the call. End a stream later, if the primary is lost."""
        if call.metadata[b"hasleader"] != b"true":
            return
        while not self._service.members.has_primary:
            if self._is_overdue:
                raise GrpcError(Code.UNAVAILABLE, NO_LEADER)
            self._start(call)
            await self._service.next_tick()
        if streams:
            self.streams.add(call)
            self._start(call)

    def _start(self, call: Call) -> None:
        if not self._is_running:
            self._is_running = True
            call.connection.server.scheduler.run(self._run())

    async def _run(self) -> None:
        service = self._service
        seen_ms = service.runner.now_ms()
        while self.streams or not service.members.has_primary:
            await service.next_tick()
            if service.members.has_primary:
                seen_ms = service.runner.now_ms()
            self._is_overdue = service.runner.now_ms() - seen_ms >= _PATIENCE_MS
            while self._is_overdue and self.streams:
                self.streams.pop().fail(GrpcError(Code.UNAVAILABLE, NO_LEADER))
        self._is_running = False
