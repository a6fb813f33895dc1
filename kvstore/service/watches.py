"""Start watches, and end them when their token or this node does."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from kvstore.api.errors import KVError, Unavailable
from kvstore.service.context import RequestContext
from kvstore.service.core import Core
from kvstore.state.keys import Counters
from kvstore.state.spans import Span
from kvstore.watches.watcher import Watcher

CLOSING = "this node is shutting down; resume on another"


class WatchService:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.hub = core.node.hub

    @property
    def counters(self) -> Counters:
        return self._core.state.keys.counters

    async def prepare(
        self, context: RequestContext, spans: Iterable[Span], after: int | None = None
    ) -> None:
        for span in spans:
            context.caller.check_read(span)
        await self._core.read_barrier(context, after)

    def add(self, watcher: Watcher) -> None:
        if self._core.closing:
            raise Unavailable(CLOSING)
        self.hub.add(watcher, self._core.runner.now_ms())
        self._core.runner.wake()

    def resume(self, watcher: Watcher) -> None:
        self.hub.resume(watcher)
        self._core.runner.wake()

    def while_allowed(
        self, context: RequestContext, end: Callable[[KVError], None]
    ) -> AbstractContextManager[None]:
        """`end` is called if the caller's token is revoked or expires during the block."""
        return self._core.node.authenticator.following(context.caller, end)
