"""The conflict table: who holds which keys and ranges, and who waits for whom.

A request asks for several locks, and gets all of them at once or waits holding none of them. It
waits for holders, and behind earlier requests that it conflicts with, so nobody starves. It passes
one that is itself waiting for the requester, which is what lets an upgrade through.

A *final* request is for a command that will be sequenced the moment it is granted. It also waits
for readers that have let others pass, because they come first in the serial order. From then until
it is applied, its writes hold up every request that is not final.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, Protocol

from kvstore.api.operations import Range
from kvstore.metrics.measures import Histogram
from kvstore.state.spans import Span, SpanIndex, covers, first_key
from kvstore.transactions.footprint import merged


class Hold(IntEnum):
    PASSABLE = 0  # Was read. Others may lock and write it, but not commit before the reader ends.
    SHARED = 1
    EXCLUSIVE = 2


@dataclass(eq=False, slots=True)
class Owner:
    """A transaction, or a plain write, as the table sees it."""

    timestamp: int
    transaction: str | None = None
    token: int = 0
    holds: dict[Span, Hold] = field(default_factory=dict)
    ranges: SpanIndex[Span] = field(default_factory=SpanIndex)  # Those of `holds` that are ranges.
    range_count: int = 0
    request: "Request | None" = None
    # For `readers.py`: how long it has waited for, or kept writers from, keys it may only read.
    waited_ms: float = 0
    held_up_ms: float = 0

    def __str__(self) -> str:
        return f"transaction {self.transaction}" if self.transaction else "a plain write"

    def has(self, span: Span, hold: Hold) -> bool:
        holds = self.holds
        if holds.get(span, -1) >= hold:
            return True
        around = self.ranges.at(first_key(span))
        return any(holds[mine] >= hold and covers(mine, span) for mine in around)


@dataclass(eq=False, slots=True)
class Request:
    owner: Owner
    wants: dict[Span, Hold]
    final: bool
    on_grant: Callable[[], None]
    order: int = 0
    queued_ms: float = 0
    first_blocker: "Blocker | None" = None  # While it is queued.
    # `wants`, with the ranges that overlap joined, so that a search meets each lock only once.
    distinct: dict[Span, Hold] = field(init=False)

    def __post_init__(self) -> None:
        self.distinct = self.wants
        if sum(isinstance(span, Range) for span in self.wants) > 1:
            shared, exclusive = (
                merged(span for span, want in self.wants.items() if want is hold)
                for hold in (Hold.SHARED, Hold.EXCLUSIVE)
            )
            self.distinct = wants_of(shared, exclusive)

    @property
    def passing(self) -> bool:
        """It begins and ends at once. Two such need not queue behind each other."""
        return self.final and not self.owner.holds

    def blocked_by(self, span: Span) -> Hold:
        """The weakest hold on one of its spans that it must wait for."""
        if self.distinct[span] is Hold.SHARED:
            return Hold.EXCLUSIVE
        return Hold.PASSABLE if self.final else Hold.SHARED


class Blocker(NamedTuple):
    owner: Owner  # Who is in the way,
    wanted: Span  # and of which of the request's spans.


class WaitObserver(Protocol):
    def on_wait(self, blocker: Blocker) -> None: ...
    def on_wait_over(
        self, waiter: Owner, blocker: Blocker, waited_ms: float, now_ms: float
    ) -> None: ...


def wants_of(shared: Iterable[Span], *exclusive: Iterable[Span]) -> dict[Span, Hold]:
    wants = dict.fromkeys(shared, Hold.SHARED)
    wants.update(dict.fromkeys(itertools.chain(*exclusive), Hold.EXCLUSIVE))
    return wants


class LockTable:
    def __init__(
        self, now_ms: Callable[[], float], waits: Histogram, observer: WaitObserver | None = None
    ) -> None:
        self._now_ms = now_ms
        self._waits = waits
        self._observer = observer
        self._held: SpanIndex[tuple[Owner, Span]] = SpanIndex()
        self._sequenced: SpanIndex[tuple[Owner, Span]] = SpanIndex()
        self._queued: SpanIndex[tuple[Request, Span]] = SpanIndex()
        self._queued_passing: SpanIndex[tuple[Request, Span]] = SpanIndex()
        self.queued_writers: dict[Request, None] = {}  # In order.
        self._unsettled: dict[Request, None] = {}
        self._orders = itertools.count()

    def acquire(self, request: Request) -> bool:
        """Grant a request now, or queue it; then `settle` will call its `on_grant`."""
        request.order = next(self._orders)
        if (blocker := next(self.blockers(request), None)) is None:
            self._grant(request)
            return True
        if self._observer:
            request.first_blocker = blocker
            self._observer.on_wait(blocker)
        request.owner.request, request.queued_ms = request, self._now_ms()
        for span in request.distinct:
            self._queue_of(request).add(span, (request, span))
        if Hold.EXCLUSIVE in request.distinct.values():
            self.queued_writers[request] = None
        return False

    def settle(self) -> None:
        """Grant, in order, the requests that releases have made room for."""
        while self._unsettled:
            requests, self._unsettled = sorted(self._unsettled, key=lambda r: r.order), {}
            for request in requests:
                if request.owner.request is request and not self._is_blocked(request):
                    self._dequeue(request)
                    self._grant(request)
                    request.on_grant()

    def let_pass(self, owner: Owner, span: Span) -> None:
        owner.holds[span] = Hold.PASSABLE
        self._recheck([span])

    def release(self, owner: Owner, span: Span) -> None:
        del owner.holds[span]
        if not isinstance(span, bytes):
            owner.ranges.remove(span, span)
            owner.range_count -= 1
        self._held.remove(span, (owner, span))
        self._recheck([span])

    def end(self, owner: Owner) -> None:
        """Drop an owner's request and locks. What it has sequenced stays until `applied`."""
        if request := owner.request:
            self._dequeue(request)
            self._recheck(request.distinct)
        for span in owner.holds:
            self._held.remove(span, (owner, span))
        self._recheck(owner.holds)
        owner.holds, owner.ranges, owner.range_count = {}, SpanIndex(), 0

    def sequenced(self, owner: Owner, writes: Iterable[Span]) -> None:
        for span in writes:
            self._sequenced.add(span, (owner, span))

    def applied(self, owner: Owner, writes: Iterable[Span]) -> None:
        for span in writes:
            self._sequenced.remove(span, (owner, span))
        self._recheck(writes, passing_too=False)

    def blockers(self, request: Request) -> Iterator[Blocker]:
        """The edges of the waits-for graph that leave this request."""
        me = request.owner
        queues = [self._queued] if request.passing else [self._queued, self._queued_passing]
        queues = [queue for queue in queues if queue]
        passed: set[Request] = set()  # Those that wait for `me`. Each is costly to examine.
        for span, want in request.distinct.items():
            for holder in self._holders_against(request, span):
                yield Blocker(holder, span)
            if not request.final:
                for writer, _ in self._sequenced.overlapping(span):
                    yield Blocker(writer, span)
            for queue in queues:
                for earlier, its_span in queue.overlapping(span):
                    if (
                        earlier.order < request.order
                        and Hold.EXCLUSIVE in (want, earlier.distinct[its_span])
                        and earlier not in passed
                    ):
                        if self.waits_for(earlier, me):
                            passed.add(earlier)
                        else:
                            yield Blocker(earlier.owner, span)

    def waits_for(self, request: Request, holder: Owner) -> bool:
        """Whether a queued request waits for one of this owner's locks."""
        return bool(holder.holds) and any(
            holder in self._holders_against(request, span) for span in request.distinct
        )

    def is_being_written(self, spans: Iterable[Span]) -> bool:
        return any(any(self._sequenced.overlapping(span)) for span in spans)

    def holders(self, key: bytes) -> list[Owner]:
        return [owner for owner, _ in self._held.at(key)]

    def is_awaited(self, owner: Owner) -> bool:
        return any(
            request.owner is not owner and hold >= request.blocked_by(its_span)
            for queue in (self._queued, self._queued_passing)
            for span, hold in owner.holds.items()
            for request, its_span in queue.overlapping(span)
        )

    def _is_blocked(self, request: Request) -> bool:
        return next(self.blockers(request), None) is not None

    def _holders_against(self, request: Request, span: Span) -> Iterator[Owner]:
        least = request.blocked_by(span)
        for holder, its_span in self._held.overlapping(span):
            if holder is not request.owner and holder.holds[its_span] >= least:
                yield holder

    def _grant(self, request: Request) -> None:
        if request.final:
            return  # It needs no locks: its place in the order is fixed now.
        owner = request.owner
        for span, want in request.wants.items():
            if span not in owner.holds:
                self._held.add(span, (owner, span))
                if not isinstance(span, bytes):
                    owner.ranges.add(span, span)
                    owner.range_count += 1
            owner.holds[span] = max(want, owner.holds.get(span, want))

    def _queue_of(self, request: Request) -> SpanIndex[tuple[Request, Span]]:
        return self._queued_passing if request.passing else self._queued

    def _dequeue(self, request: Request) -> None:
        request.owner.request = None
        self.queued_writers.pop(request, None)
        waited_ms = (now_ms := self._now_ms()) - request.queued_ms
        self._waits.add(waited_ms / 1000)
        if self._observer and request.first_blocker:
            self._observer.on_wait_over(request.owner, request.first_blocker, waited_ms, now_ms)
        for span in request.distinct:
            self._queue_of(request).remove(span, (request, span))
        if request.final:  # It leaves no locks behind for those who queued after it to wait on.
            self._recheck(request.distinct, passing_too=not request.passing)

    def _recheck(self, spans: Iterable[Span], passing_too: bool = True) -> None:
        """Have `settle` look again at the queued requests for these keys."""
        for queue in (self._queued, self._queued_passing) if passing_too else (self._queued,):
            for span in spans if queue else ():
                for request, _ in queue.overlapping(span):
                    self._unsettled[request] = None
