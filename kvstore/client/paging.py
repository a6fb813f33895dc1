"""Walk a range of keys, a page at a time, in one snapshot."""

from collections.abc import Callable

from kvstore.api.errors import InvalidRequest
from kvstore.api.limits import PAGE_ENTRIES_DEFAULT
from kvstore.api.operations import Range
from kvstore.client import encoding
from kvstore.client.effects import Plan
from kvstore.client.encoding import Json
from kvstore.client.results import Entry, Result


class Pages:
    """`fetch` runs one `list` operation, and keeps later ones in the snapshot of the first."""

    def __init__(
        self,
        fetch: Callable[[Json], Plan[Result]],
        keys: Range,
        limit: int | None,
        reverse: bool,
        keys_only: bool,
    ) -> None:
        if limit is not None and limit < 0:
            raise InvalidRequest("limit is negative")
        self.more = limit != 0
        self._fetch = fetch
        self._keys = keys
        self._left = limit
        self._reverse = reverse
        self._options = encoding.options(reverse=reverse, keys_only=keys_only)

    def next(self) -> Plan[list[Entry]]:
        limit = min(self._left or PAGE_ENTRIES_DEFAULT, PAGE_ENTRIES_DEFAULT)
        listing = {"op": "list", "limit": limit, **encoding.range_fields(self._keys)}
        page = yield from self._fetch(listing | self._options)
        entries = [entry.to_entry() for entry in page["entries"]]
        if self._left is not None:
            self._left -= len(entries)
        self.more = page["more"] and self._left != 0
        if self.more:
            self._keys = self._keys.beyond(encoding.to_bytes(entries[-1].key), self._reverse)
        return entries
