"""The queue behind etcd's locks and elections: the keys under `NAME/`, oldest first.

Clients such as etcdctl build the same queue from keys themselves, and take their turns with ours.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter

from msgspec.structs import replace

from kvstore.api import limits
from kvstore.api.errors import (
    HistoryTrimmed,
    KVError,
    LeaseNotFound,
    OutcomeUnknown,
    TooLarge,
    Unavailable,
)
from kvstore.api.operations import Range, Scan, mark_of
from kvstore.frontends.etcd.calls import Call, Link
from kvstore.frontends.etcd.errors import EtcdError, result_of, translate
from kvstore.net.http2.grpc import Code
from kvstore.state.keys import Record
from kvstore.state.spans import Span
from kvstore.watches.messages import Event, Message, Subject
from kvstore.watches.watcher import TAKEN, TAKEN_NOW_FULL, Delivery, Watcher

_NAME_BYTES_MAX = limits.KEY_BYTES_MAX - len(mark_of(b"", limits.INTEGER_MAX))


def keys_of(name: bytes) -> Range:
    if len(name) > _NAME_BYTES_MAX:
        raise TooLarge(f"the name of a lock or an election is at most {_NAME_BYTES_MAX} bytes")
    return Range.of_prefix(name + b"/")


@contextmanager
def errors_without_codes() -> Iterator[None]:
    """etcd serves these calls through a client of its own, which loses the codes of errors."""
    try:
        yield
    except (LeaseNotFound, EtcdError) as error:
        raise EtcdError(translate(error)[1], Code.UNKNOWN) from None


async def queue_of(call: Call, name: bytes, keys_only: bool = False) -> tuple[list[Record], int]:
    """The contenders, and the revision at which they were read."""
    call.renew_deadline()
    outcome = await call.service.keys.read(call.context, Scan(keys_of(name), keys_only=keys_only))
    return sorted(result_of(outcome).records, key=attrgetter("created")), outcome.revision


async def wait_for_turn(call: Call, name: bytes, key: bytes) -> bool:
    """Wait until a key that this node has applied is the oldest. False if it or its client goes."""
    call = replace(call, context=replace(call.context, causal_from=0))
    try:
        while True:
            queue, revision = await queue_of(call, name, keys_only=True)
            keys = [record.key for record in queue]
            if keys[:1] == [key]:
                return True
            if key not in keys or call.context.is_cancelled():
                return False
            ahead = keys[keys.index(key) - 1]
            del queue, keys  # Or each of many waiters would hold them all.
            await next_changes(call, ahead, revision)
    except Unavailable as error:  # That would promise that nothing was changed.
        raise OutcomeUnknown(error.message) from None


async def next_changes(call: Call, span: Span, after: int) -> list[Record]:
    """The first changes after a revision. There are none if they are trimmed or the client goes."""
    sink = _FirstChanges(call.link)
    watcher = Watcher(Subject(span, _FirstChanges), sink, after, owed_progress=False)
    with suppress(HistoryTrimmed):
        call.service.watches.start(call.context, watcher)
        try:
            while not (sink.records or sink.error or call.context.is_cancelled()):
                await call.link.change
        finally:
            call.service.watches.close(watcher)
        if sink.error:
            raise sink.error
    return sink.records


class _FirstChanges:
    """A `Sink` that takes one message."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.records: list[Record] = []
        self.error: KVError | None = None

    def send(self, message: Message) -> Delivery:
        if not message.events:
            return TAKEN
        self.records = [event.record for event in message.events]
        self._link.notify()
        return TAKEN_NOW_FULL

    def prepare(self, events: list[Event]) -> None:
        """It encodes nothing."""

    def end(self, error: KVError, mid_revision: bool) -> None:
        self.error = error
        self._link.notify()
