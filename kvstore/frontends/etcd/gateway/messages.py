"""How a watch is written for etcd's clients: a JSON message on a line, with whole revisions."""

import re
from typing import NamedTuple

import orjson

from kvstore.api.errors import HistoryTrimmed, KVError
from kvstore.frontends.etcd import errors
from kvstore.frontends.etcd.gateway import shapes
from kvstore.frontends.etcd.gateway.shapes import Json
from kvstore.service.service import Service
from kvstore.state.keys import Keys, Record

_MOD_REVISION = re.compile(rb'"mod_revision":"([0-9]+)"')  # No key or value has a quote: base64.


class Events(NamedTuple):
    """Encodes the changes that a watch asked for."""

    puts: bool
    deletes: bool
    start: int = 0  # Only if it lay in the future, so that other watches can be grouped.

    def __call__(self, keys: Keys, record: Record, with_previous: bool, /) -> bytes:
        if record.revision < self.start or not (self.puts if record.version else self.deletes):
            return b""
        if record.version:
            event: Json = {"kv": shapes.pair(record)}
        else:
            deleted = {"key": shapes.base64(record.key), "mod_revision": str(record.revision + 1)}
            event = {"type": "DELETE", "kv": deleted}
        if with_previous and record.previous and (old := keys.record(record.previous)).version:
            event["prev_kv"] = shapes.pair(old)
        return orjson.dumps(event)


class Messages(NamedTuple):
    """A `Style`."""

    service: Service
    watch_id: int
    encode: Events = Events(puts=True, deletes=True)
    progress: bool = False

    def message(self, revision: int, **fields: object) -> bytes:
        result: Json = {"header": shapes.header(self.service, revision)}
        if self.watch_id:
            result["watch_id"] = str(self.watch_id)
        return orjson.dumps({"result": result | fields}) + b"\n"

    def opening(self, revision: int) -> bytes:
        return self.message(revision).removesuffix(b"}}\n") + b',"events":['

    def closing(self, revision: int) -> bytes:
        return b"]}}\n"

    def line(self, revision: int, events: list[bytes]) -> bytes:
        if not events:
            return self.message(revision) if self.progress else b""
        return self.opening(revision) + b",".join(events) + self.closing(revision)

    def lines(self, events: dict[int, list[bytes]]) -> bytes:
        return self.line(max(events), [event for each in events.values() for event in each])

    def initial(self, events: list[bytes]) -> bytes:
        raise AssertionError("etcd's watches have no initial state")

    def error(self, error: KVError) -> bytes:
        if isinstance(error, HistoryTrimmed):
            return self.compacted(error.details["oldest_revision"] + 1)
        return failure(error)

    def compacted(self, first: int) -> bytes:
        """`first` is where a watch can start."""
        return self.message(first - 1, canceled=True, compact_revision=str(first + 1))


def failure(error: KVError) -> bytes:
    return orjson.dumps(errors.in_stream(error)) + b"\n"


def is_failure(line: bytes) -> bool:
    return line.startswith(b'{"error"')


def is_progress(line: bytes) -> bool:
    """Of a line with no events."""
    return not (is_failure(line) or b'"canceled"' in line)


def first_revision(start_of_line: bytes) -> int | None:
    """That of its first event, if it has any."""
    found = _MOD_REVISION.search(start_of_line)
    return int(found[1]) - 1 if found else None
