"""A client that sends `hasleader: true` wants an error while its node has no primary."""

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

    def check(self, call: Call, streams: bool) -> None:
        """Refuse the call now, or end it later if it is a stream and the primary is lost."""
        if call.metadata[b"hasleader"] != b"true":
            return
        if not self._service.members.has_primary:
            raise GrpcError(Code.UNAVAILABLE, NO_LEADER)
        if streams:
            self.streams.add(call)
            if not self._is_running:
                self._is_running = True
                call.connection.server.scheduler.run(self._run())

    async def _run(self) -> None:
        service = self._service
        seen_ms = service.runner.now_ms()
        while self.streams:
            await service.next_tick()
            if service.members.has_primary:
                seen_ms = service.runner.now_ms()
            elif service.runner.now_ms() - seen_ms >= _PATIENCE_MS:
                while self.streams:
                    self.streams.pop().fail(GrpcError(Code.UNAVAILABLE, NO_LEADER))
        self._is_running = False
