"""One watch, and the sink that takes its messages."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Final, Protocol

from kvstore.api.errors import KVError
from kvstore.watches.messages import Event, Message, Subject


class Delivery(Enum):
    """A sink's answer. Any but `TAKEN` pauses the watcher until `Hub.resume`."""

    TAKEN = auto()
    TAKEN_NOW_FULL = auto()
    REFUSED = auto()  # Its events will come again. Only for a first part that has changes.


# Looking up a member of an enum is slow.
TAKEN: Final = Delivery.TAKEN
TAKEN_NOW_FULL: Final = Delivery.TAKEN_NOW_FULL
REFUSED: Final = Delivery.REFUSED


class Sink(Protocol):
    def send(self, message: Message) -> Delivery: ...

    def prepare(self, events: list[Event]) -> None:
        """Encode some events of a coming message that has too many to encode without a break."""

    def end(self, error: KVError, mid_revision: bool) -> None:
        """Nothing more will come, not even the rest of a revision that was begun."""


@dataclass(eq=False, slots=True)
class Watcher:
    subject: Subject
    sink: Sink
    revision: int  # It has been sent everything up to here. While in a group, it may have more.
    owed_initial: bool = False
    owed_progress: bool = True
    mid_revision: bool = False  # It has been sent a part of the next revision.
    paused: bool = False
    awaits_index: bool = False  # Its last turn ended in `HistoryIndex.wait`.

    def offer(self, message: Message) -> bool:
        """Returns whether the sink took it."""
        delivery = self.sink.send(message)
        self.paused = delivery is not TAKEN
        return delivery is not REFUSED
