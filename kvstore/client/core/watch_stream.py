"""Follow a watch from node to node.

Invariants: only whole lines count, and a new stream starts after the last of them, so nothing is
skipped or repeated. Initial entries are held back until the line that names their revision: a
stream that ends sooner counts for nothing. Revisions of two clusters are never mixed.
"""

from collections import deque
from contextlib import suppress
from math import inf
from random import random
from time import monotonic
from typing import Generic
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct

from kvstore.api.errors import Unavailable
from kvstore.client import results
from kvstore.client.core.effects import (
    Kind,
    NoAnswer,
    Plan,
    ReadStream,
    Sleep,
    Stream,
    TransportFailure,
)
from kvstore.client.core.encoding import Json
from kvstore.client.core.members import Members, Node
from kvstore.client.core.sender import Sender
from kvstore.client.core.typed_values import Reader, V
from kvstore.client.errors import WrongType
from kvstore.client.results import Change, Update, WireEvent

_PROGRESS_S = 5  # A node writes a line at least this often.
_SILENCE_S_MAX = 3 * _PROGRESS_S
_PAUSE_S_MAX = 0.1  # So that a node's watchers do not all reach the next one at once.


class _Line(Struct):
    revision: int | None = None
    events: list[WireEvent] = []
    error: Json | None = None


class Received(Struct, Generic[V]):
    """An `Update`, with an error in the place of each change that does not fit the watch's type."""

    revision: int
    changes: list[Change[V] | WrongType]
    initial: bool


_decode_line = msgspec.json.Decoder(_Line).decode


class WatchStream(Generic[V]):
    """`subject` has the query's fields that stay the same from one stream to the next.

    With `starts_causal`, it starts on the nearest node, and needs no majority until it has started.
    """

    def __init__(
        self,
        sender: Sender,
        subject: Json,
        after: int | None,
        initial: bool,
        reader: Reader | None,
        starts_causal: bool = False,
    ) -> None:
        self.revision = None if initial else after  # All up to here has been handed out.
        self._sender = sender
        self._subject = subject
        self._reader = reader
        self._received_revision = after
        self._awaits_initial = initial
        self._starts_causal = starts_causal
        self._start_by = inf  # Until the first try.
        self._started = self._closed = self._is_cut_off = False
        self._members: Members = sender.members  # Those that the stream's node was chosen from.
        self._cluster: str | None = None
        self._stream: Stream | None = None
        self._heard_at = -inf
        self._partial_line = bytearray()
        self._initial: list[Change[V] | WrongType] = []
        self._updates: deque[Received[V]] = deque()
        self._changes_taken = 0  # Of the first update's changes.

    @property
    def is_live(self) -> bool:
        """Whether there is a stream, and it has missed no progress line."""
        return self._stream is not None and monotonic() - self._heard_at < 1.5 * _PROGRESS_S

    def close(self) -> None:
        self._closed = True
        self._hang_up()

    def start(self) -> Plan[None]:
        """Wait until the starting point is fixed. Only this can raise `Unavailable`."""
        try:
            while not (self._started or self._closed):
                yield from self._advance()
        except BaseException:
            self._hang_up()
            raise

    def next_change(self) -> Plan[Change[V] | None]:
        """None once it is closed."""
        while (yield from self._fill()):
            changes = self._updates[0].changes
            index, self._changes_taken = self._changes_taken, self._changes_taken + 1
            if self._changes_taken >= len(changes):
                self._pop()
            if index < len(changes):
                if isinstance(change := changes[index], WrongType):
                    raise change
                return change
        return None

    def next_update(self) -> Plan[Update[V] | None]:
        """What is left of the next revision that changed something, or of the initial entries."""
        while (yield from self._fill()):
            received, changes = self._updates[0].changes, []
            for index in range(self._changes_taken, len(received)):
                if isinstance(change := received[index], WrongType):
                    del received[index]  # The next call gives the others.
                    raise change
                changes.append(change)
            update = self._pop()
            if changes or update.initial:
                return Update(update.revision, changes, update.initial)
        return None

    def next_updates(self) -> Plan[list[Received[V]]]:
        """All that has arrived, progress included. Empty once it is closed."""
        return [self._pop() for _ in range(len(self._updates))] if (yield from self._fill()) else []

    def _pop(self) -> Received[V]:
        update = self._updates.popleft()
        self.revision, self._changes_taken = update.revision, 0
        return update

    def _fill(self) -> Plan[bool]:
        while not (self._updates or self._closed):
            yield from self._advance()
        return not self._closed

    def _advance(self) -> Plan[None]:
        """Read once from the stream, or open one if there is none. Pause after a failure."""
        if stream := self._stream:
            silence_s = _SILENCE_S_MAX if self._started else self._sender.timeout_s / 2
            try:
                self._receive(stream.url, (yield ReadStream(stream, silence_s)))
            except (NoAnswer, Unavailable) as problem:
                self._hang_up()
                if self._closed:
                    return
                self._members.move_on_from(Node(stream.url), silent=isinstance(problem, NoAnswer))
                if not self._started and monotonic() >= self._start_by:
                    self._start_by = inf
                    raise Unavailable(f"the watch could not start ({problem})") from None
            else:
                if (
                    self._started and self._is_cut_off
                ):  # Its lines would not show that it is current.
                    self._hang_up()
                return
        else:
            try:
                yield from self._connect()
                return
            except Unavailable:
                if not self._started:
                    raise
        yield Sleep(random() * _PAUSE_S_MAX)

    def _connect(self) -> Plan[None]:
        sender = self._sender
        self._start_by = min(self._start_by, monotonic() + sender.timeout_s)
        if self._starts_causal and not self._started:
            kind, self._members = Kind.CAUSAL_STREAM, sender.nearest
            status = yield from sender.status(Kind.CAUSAL_READ)
            self._cluster, self._is_cut_off = status["cluster"], status["primary"] is None
        else:
            kind, self._members, self._is_cut_off = Kind.STREAM, sender.members, False
            self._cluster = self._cluster or (yield from sender.status())["cluster"]
        query = self._subject | ({"initial": "true"} if self._awaits_initial else {})
        if self._received_revision is not None:
            query["after"] = self._received_revision
        path = "/v1/watch?" + urlencode(query, safe="/", quote_via=quote)
        headers = {"KV-Token": f"{self._cluster}.0"} if self._cluster else {}
        self._stream = yield from sender.request(
            kind, "GET", path, None, lambda stream: stream, headers=headers
        )
        self._partial_line, self._initial, self._heard_at = bytearray(), [], -inf
        if self._closed:
            self._hang_up()

    def _receive(self, url: str, data: bytes) -> None:
        if not data:
            raise NoAnswer(url, TransportFailure.DROPPED, "the stream ended")
        self._partial_line += data
        if b"\n" in data:
            *lines, self._partial_line = self._partial_line.split(b"\n")
            for line in map(_parse, lines):
                if line is None:
                    raise NoAnswer(
                        url, TransportFailure.DROPPED, "it sent something other than a watch"
                    )
                if line.error and self._updates:
                    # Hand out the updates first. The next stream will repeat the error.
                    raise Unavailable(line.error["message"])
                self._accept(line)
        self._heard_at = monotonic()

    def _accept(self, line: _Line) -> None:
        if line.error:
            self._hang_up()
            raise results.to_error(line.error)
        if line.revision is None:
            self._start_by = monotonic() + self._sender.timeout_s  # It is making progress.
            self._initial += [self._to_change(event, True) for event in line.events]
            return
        changes = self._initial + [self._to_change(event, False) for event in line.events]
        self._updates.append(Received(line.revision, changes, self._awaits_initial))
        if not (self._started or self._awaits_initial or changes):
            self.revision = line.revision
        self._received_revision, self._initial = line.revision, []
        self._started, self._awaits_initial = True, False

    def _to_change(self, event: WireEvent, initial: bool) -> Change[V] | WrongType:
        try:
            return event.to_change(initial, self._reader)
        except WrongType as error:
            return error

    def _hang_up(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()


def _parse(line: bytearray) -> _Line | None:
    with suppress(ValueError):
        return _decode_line(line)
    return None
