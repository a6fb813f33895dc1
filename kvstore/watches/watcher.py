"""One watch, and the connection that it writes to."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kvstore.state.spans import Span
from kvstore.watches.lines import Format, Style


class Sink(Protocol):
    def send(self, data: bytes) -> bool:
        """Returns False if it is now full. Then call `Hub.resume` when it has room again."""

    def end(self) -> None: ...


class Subject(NamedTuple):
    """Watchers with the same subject are sent the same bytes."""

    span: Span
    previous: bool = False
    format: Style = Format.LINES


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
