"""Read the changes to one key or to many, and learn whether older ones were trimmed."""

from collections.abc import Iterator
from typing import Any

import msgspec

from kvstore.api.limits import PAGE_ENTRIES_DEFAULT
from kvstore.cli.admin import Admin
from kvstore.client.results import Change, WireEvent


class _Page(msgspec.Struct):
    cursor: str | None
    complete: bool
    changes: list[WireEvent] = []
    versions: list[WireEvent] = []  # As `/v1/history/{key}` calls them.


_decode_page = msgspec.json.Decoder(_Page).decode


class ChangePages:
    """Iterate over it once, newest first. Its attributes then tell why it ended."""

    def __init__(self, db: Admin, path: str, limit: int | None, **query: Any) -> None:
        self.is_cut_short = False  # By the limit.
        self.is_trimmed = False
        self._db = db
        self._path = path
        self._limit = limit
        self._query = query

    def __iter__(self) -> Iterator[Change]:
        cursor, left = None, self._limit
        while True:
            limit = min(left or PAGE_ENTRIES_DEFAULT, PAGE_ENTRIES_DEFAULT)
            page = self._db.read_as(
                _decode_page, self._path, limit=limit, cursor=cursor, **self._query
            )
            events = page.changes or page.versions
            yield from (event.to_change() for event in events)
            left = None if left is None else left - len(events)
            if (cursor := page.cursor) is None:
                self.is_trimmed = not page.complete
                return
            if left == 0:
                self.is_cut_short = True
                return
