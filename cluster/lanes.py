"""Send large messages so that they hold up no others on the same connection.

A large message waits in a lane, and leaves in fragments as the peer's `Window` has room. The lanes
to a peer take turns, and a small message passes them all unless its own lane is in use. So a lane
keeps its order, and a heartbeat waits only for what is already on the wire.

Nothing is sent again from here: a message that loses a fragment is lost. But its `Parcel` tells the
sender whether it can still arrive, so that no timer repeats what is merely slow.

Release 0.2.0 knows no fragments, so at its feature level every message is sent whole and at once.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from msgspec import msgpack

from kvstore_cluster.messages import AskReceipt, Envelope, Fragment, Message, Receipt
from kvstore_cluster.timers import Timers
from kvstore_cluster.total_order.log import Log
from kvstore_cluster.window import Window

T = TypeVar("T")

LEVEL = 2
# These carry the messages that must stay in order. The other lanes are numbered by size.
LOG, SESSIONS, SESSION_PRELOADS = -1, -2, -3
OF_SESSIONS = SESSIONS, SESSION_PRELOADS

_QUEUED_BYTES_MAX = 256 << 20  # For one peer. Beyond this, messages are dropped.
_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(Envelope).decode


class Owner(Protocol):
    """The `Context`."""

    log: Log
    timers: Timers
    run: int
    now_ms: float
    outbox: list[tuple[int, Envelope]]
    notes: list[str]

    @property
    def level(self) -> int: ...
    def per_peer(self, name: str, make: Callable[[], T]) -> dict[int, T]: ...
    def envelope(self, message: Message) -> Envelope: ...
    def send(self, node: int, message: Message) -> None: ...


@dataclass(slots=True)
class Parcel:
    """What its sender may know of a message in a lane."""

    window: Window
    end: float = math.inf  # The window's count at its last byte; 0 if it was dropped.
    deadline_ms: float = math.inf  # Its sender may set this. What is still queued then is dropped.

    @property
    def is_queued(self) -> bool:
        return self.end == math.inf

    @property
    def is_on_its_way(self) -> bool:
        """Once it is not, the peer has read it or never will."""
        return self.end > self.window.received


@dataclass(slots=True)
class _Queued:
    envelope: Envelope
    size: int
    parcel: Parcel
    after: Parcel | None
    encoded: bytes = b""  # Only if it has to be cut.
    number: int = 0
    offset: int = 0


@dataclass(slots=True)
class _Arriving:
    number: int
    pieces: list[bytes] = field(default_factory=list)
    size: int = 0


@dataclass(slots=True)
class _Link:
    window: Window
    lanes: dict[int, deque[_Queued]] = field(default_factory=dict)  # Those in use, by turn.
    queued_bytes: int = 0
    asked: int = 0  # The window's count when a receipt was last asked for.
    arriving: dict[int, _Arriving] = field(default_factory=dict)  # By lane.


class Lanes:
    def __init__(self, context: Owner) -> None:
        self._context = context
        self._small_bytes_max = context.timers.small_bytes_max
        self._links = context.per_peer(
            "lanes", lambda: _Link(Window(context.timers.bulk_bytes_min))
        )
        self._number = context.run >> 1  # Of the last message that was cut.
        self.receipts: list[tuple[int, Receipt]] = []  # Read by `advance`, which knows the time.

    def send(
        self, node: int, message: Message, size: int, lane: int = 0, after: Parcel | None = None
    ) -> Parcel | None:
        """Without a lane, it waits only behind messages of about its own size.

        `after` is a parcel in another lane to that node, which must leave first.
        Returns None if the message has simply been sent.
        """
        context, link = self._context, self._links.get(node)
        is_bulk = size > self._small_bytes_max and context.level >= LEVEL
        if not (link and (is_bulk or after or lane in link.lanes)):
            context.send(node, message)
            return None
        if link.queued_bytes > _QUEUED_BYTES_MAX:
            return Parcel(link.window, 0)
        queued = _Queued(context.envelope(message), size, Parcel(link.window), after)
        link.lanes.setdefault(lane or lane_for(size), deque()).append(queued)
        link.queued_bytes += size
        link.window.restart_if_idle(context.now_ms)
        self._fill_window(node, link)
        return queued.parcel

    def is_in_use(self, node: int, lane: int) -> bool:
        return lane in self._links[node].lanes

    def window_bytes(self, node: int) -> int:
        window = self._links[node].window
        window.restart_if_idle(self._context.now_ms)
        return window.size

    def reassemble(self, node: int, fragment: Fragment) -> Envelope | None:
        """Returns the message that this fragment completes."""
        arriving = self._links[node].arriving
        message = arriving.get(fragment.lane)
        if not fragment.offset and not (message and message.number == fragment.number):
            message = arriving[fragment.lane] = _Arriving(fragment.number)
        if not message or (message.number, message.size) != (fragment.number, fragment.offset):
            return None
        message.pieces.append(fragment.data)
        message.size += len(fragment.data)
        if not fragment.is_last:
            return None
        del arriving[fragment.lane]
        try:
            return _decode(b"".join(message.pieces))
        except (ValueError, RecursionError):
            self._context.notes.append(f"dropped a message of the wrong shape from node {node}")
            return None

    def disconnected(self, node: int) -> None:
        link = self._links[node]
        for lane in list(link.lanes):
            while lane in link.lanes:
                self._remove_first(link, lane, end=0)
        link.window.received = link.asked = link.window.sent
        link.arriving.clear()

    def on_tick(self) -> None:
        """Ask about the last bytes, and again if the question or its answer was lost."""
        for node, link in self._links.items():
            if link.window.in_flight:
                self._ask_for_receipt(node, link)

    def advance(self) -> None:
        receipts, self.receipts = self.receipts, []
        for node, receipt in receipts:
            link, ask = self._links.get(node), receipt.ask
            is_of_this_run = ask.run == self._context.run
            if link and is_of_this_run and link.window.received < ask.sent <= link.window.sent:
                link.window.on_receipt(ask.sent, ask.in_flight, ask.now_ms, self._context.now_ms)
                self._fill_window(node, link)

    def _fill_window(self, node: int, link: _Link) -> None:
        context, window = self._context, link.window
        while link.lanes and window.is_open:
            lane = next(iter(link.lanes))
            link.lanes[lane] = link.lanes.pop(lane)  # Its next turn comes after the others'.
            first = link.lanes[lane][0]
            if first.after and first.after.is_queued:
                continue
            is_old = first.envelope.epoch < context.log.hard_state.epoch
            if (is_old and lane not in OF_SESSIONS) or first.parcel.deadline_ms <= context.now_ms:
                self._remove_first(link, lane, end=0)  # The receiver would ignore it.
            elif first.encoded or first.size > window.step:
                self._send_fragment(node, link, lane, first)
            else:
                context.outbox.append((node, first.envelope))
                window.sent += max(first.size, 1)
                self._remove_first(link, lane, window.sent)
            if window.sent - link.asked >= window.step:
                self._ask_for_receipt(node, link)

    def _send_fragment(self, node: int, link: _Link, lane: int, first: _Queued) -> None:
        if not first.encoded:
            self._number += 1
            first.encoded, first.number = _encode(first.envelope), self._number
        data = first.encoded[first.offset : first.offset + link.window.step]
        is_last = first.offset + len(data) == len(first.encoded)
        self._context.send(node, Fragment(lane, first.number, first.offset, is_last, data))
        first.offset += len(data)
        link.window.sent += len(data)
        if is_last:
            self._remove_first(link, lane, link.window.sent)

    def _ask_for_receipt(self, node: int, link: _Link) -> None:
        context, window = self._context, link.window
        link.asked = window.sent
        context.send(node, AskReceipt(context.run, window.sent, window.in_flight, context.now_ms))

    @staticmethod
    def _remove_first(link: _Link, lane: int, end: int) -> None:
        first = link.lanes[lane].popleft()
        first.parcel.end = end
        link.queued_bytes -= first.size
        if not link.lanes[lane]:
            del link.lanes[lane]


def lane_for(size: int) -> int:
    return 1 + size.bit_length() // 4


def is_on_its_way(parcel: Parcel | None) -> bool:
    return parcel is not None and parcel.is_on_its_way
