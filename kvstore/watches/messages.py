"""What a watcher asks for, and what it is sent."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from kvstore.state.keys import Keys, Record
from kvstore.state.spans import Span

T = TypeVar("T")


class Filter(NamedTuple):
    puts: bool = True
    deletes: bool = True
    from_revision: int = 0  # For a watch that starts in the future.

    def passes(self, record: Record) -> bool:
        is_wanted = self.puts if record.version else self.deletes
        return is_wanted and record.revision >= self.from_revision


class Subject(NamedTuple):
    """Current watchers with equal subjects are sent the very same `Message`."""

    span: Span
    encoding: object  # The front end's own. Here it is only hashed and compared.
    previous: bool = False  # Whether events come with the version that they replaced.
    filter: Filter | None = None


class Event(Struct, gc=False):
    """One change to one key. Messages of different subjects may share it."""

    record: Record
    size: int  # Of its records.
    with_previous: bool = False
    previous: Record | None = None  # If it was asked for, and the key existed.
    _encodings: dict[object, Any] = {}

    def encoded(self, encode: "Callable[[Event], T]") -> T:
        """The result of `encode(self)`, which is called only the first time."""
        result: T | None = self._encodings.get(encode)
        if result is None:
            result = self._encodings[encode] = encode(self)
        return result


def event_of(keys: Keys, record: Record, with_previous: bool) -> Event:
    if with_previous and record.previous and (previous := keys.record(record.previous)).version:
        return Event(record, record.size + previous.size, True, previous)
    return Event(record, record.size, with_previous)


class Message(Struct, gc=False):
    """Either whole revisions, or a part of one large revision, or some of the initial entries.

    A whole message with no events reports progress: nothing more has changed up to `revision`.
    """

    revision: int  # If there are changes, that of the last.
    events: list[Event]
    is_first_part: bool = True
    is_last_part: bool = True  # The last of several may have no events.
    is_initial: bool = False
    encoded: Any = None  # The first sink keeps its encoding here, for the rest of the group.
