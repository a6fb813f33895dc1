"""One watch, and the connection that it writes to."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kvstore.api.errors import KVError
from kvstore.state.keys import Keys, Record
from kvstore.state.spans import Span


class Encoder(Protocol):
    def __call__(self, keys: Keys, record: Record, with_previous: bool, /) -> bytes:
        """An event that it leaves out is empty."""


class Style(Protocol):
    """What the hub needs of a format. Equal styles, and equal encoders, must write alike."""

    @property
    def encode(self) -> Encoder: ...
    def opening(self, revision: int) -> bytes: ...
    def closing(self, revision: int) -> bytes: ...
    def line(self, revision: int, events: list[bytes]) -> bytes: ...
    def lines(self, events: dict[int, list[bytes]]) -> bytes: ...
    def initial(self, events: list[bytes]) -> bytes: ...
    def error(self, error: KVError) -> bytes: ...


class Sink(Protocol):
    def send(self, data: bytes) -> bool:
        """Returns False if it is now full. Then call `Hub.resume` when it has room again."""

    def end(self) -> None: ...


class Subject(NamedTuple):
    """Watchers with the same subject are sent the same bytes."""

    span: Span
    format: Style
    previous: bool = False


@dataclass(eq=False, slots=True)
class Watcher:
    subject: Subject
    sink: Sink
    revision: int  # It has been sent everything up to here. Not kept up while it is in a group.
    owed_initial: bool = False
    owed_progress: bool = True
    mid_line: bool = False
    full: bool = False

    def send(self, data: bytes) -> None:
        self.full = not self.sink.send(data)

    def send_progress(self, revision: int) -> None:
        self.owed_progress = False
        self.send(self.subject.format.line(revision, []))
