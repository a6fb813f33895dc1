"""Open watches, and end them when their access token or this node does.

A watch's sink is first called after the caller next waits, so the caller can begin its reply.
Whoever opens or starts a watch must close it, also after it has ended.
"""

from contextlib import AbstractContextManager

from kvstore.api.errors import Unavailable
from kvstore.service.context import RequestContext
from kvstore.service.core import Core
from kvstore.state.keys import Counters
from kvstore.watches.messages import Subject
from kvstore.watches.progress import Report
from kvstore.watches.watcher import Sink, Watcher

_CLOSING = "this node is shutting down; resume on another"


class WatchService:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._hub = core.node.hub
        self._token_checks: dict[Watcher, AbstractContextManager[None]] = {}

    @property
    def counters(self) -> Counters:
        return self._core.state.keys.counters

    async def open(
        self,
        context: RequestContext,
        subject: Subject,
        sink: Sink,
        after: int | None = None,
        initial: bool = False,
    ) -> Watcher:
        """Watch what follows `after`, or the present. `initial` first sends the keys as of then."""
        context.caller.check_read(subject.span)
        await self._core.read_barrier(context, after)
        watcher = Watcher(subject, sink, self._core.revision if after is None else after, initial)
        self.start(context, watcher)
        return watcher

    def start(self, context: RequestContext, watcher: Watcher) -> None:
        """Like `open`, with no read barrier. The hub replays what follows its revision."""
        core, hub = self._core, self._hub
        context.caller.check_read(watcher.subject.span)
        if core.closing:
            raise Unavailable(_CLOSING)
        hub.add(watcher, core.runner.now_ms())
        check = core.node.authenticator.following(
            context.caller, lambda error: hub.end([watcher], error)
        )
        self._token_checks[watcher] = check
        check.__enter__()
        core.runner.wake()

    def resume(self, watcher: Watcher) -> None:
        """Go on with a paused watcher, whose sink can take a message again."""
        self._hub.resume(watcher)
        self._core.runner.wake()

    def await_progress(self, watchers: set[Watcher], revision: int, report: Report) -> None:
        """Call `report` once these started watchers are all current, at that revision or later."""
        self._hub.progress_requests.waiting[report] = watchers, revision
        self._core.runner.wake()

    def cancel_progress(self, report: Report) -> None:
        self._hub.progress_requests.waiting.pop(report, None)

    def close(self, watcher: Watcher) -> None:
        self._hub.remove(watcher)
        if check := self._token_checks.pop(watcher, None):
            check.__exit__(None, None, None)

    def end_all(self) -> None:
        self._hub.end(list(self._hub.watchers), Unavailable(_CLOSING))
