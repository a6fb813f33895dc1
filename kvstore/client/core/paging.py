"""Walk a range of keys in one snapshot, or the history of a key, a page at a time."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar
from urllib.parse import urlencode

import msgspec

from kvstore.api.errors import InvalidRequest
from kvstore.api.limits import PAGE_ENTRIES_DEFAULT
from kvstore.api.operations import Range
from kvstore.api.paths import path_of
from kvstore.client.core import encoding
from kvstore.client.core.effects import Kind, Plan
from kvstore.client.core.encoding import Json, Key
from kvstore.client.core.sender import Sender
from kvstore.client.core.typed_values import Reader
from kvstore.client.results import Change, Entry, Page, Result, WireEvent

T = TypeVar("T")
Fetch = Callable[[Json], Plan[Result]]


class Paged(Protocol[T]):
    more: bool

    def next(self) -> Plan[list[T]]: ...


class Pages:
    """`fetch` runs one `list` operation, and keeps later ones in the snapshot of the first."""

    def __init__(
        self,
        fetch: Fetch,
        keys: Range,
        limit: int | None,
        reverse: bool,
        keys_only: bool,
        reader: Reader | None,
    ) -> None:
        self.more = wants_any(limit)
        self.is_range_done = False  # Unlike `more`, this takes no account of the limit.
        self._reader = reader
        self._fetch = fetch
        self._keys = keys
        self._left = limit
        self._reverse = reverse
        self._options = encoding.options(reverse=reverse, keys_only=keys_only)

    def next(self) -> Plan[list[Entry]]:
        limit = min(self._left or PAGE_ENTRIES_DEFAULT, PAGE_ENTRIES_DEFAULT)
        listing = {"op": "list", "limit": limit, **encoding.range_fields(self._keys)}
        page = yield from self._fetch(listing | self._options)
        entries = [entry.to_entry(self._reader) for entry in page["entries"]]
        if self._left is not None:
            self._left -= len(entries)
        self.is_range_done = not page["more"]
        self.more = page["more"] and self._left != 0
        if self.more:
            self._keys = self._keys.beyond(encoding.to_bytes(entries[-1].key), self._reverse)
        return entries


def page(
    fetch: Fetch, keys: Range, after: str | None, limit: int, reverse: bool, reader: Reader | None
) -> Plan[Page]:
    if limit < 1:
        raise InvalidRequest("a page's limit is at least 1")
    if after:
        keys = keys.beyond(_key_in(after, keys), reverse)
    pages, entries = Pages(fetch, keys, limit, reverse, False, reader), []
    while pages.more:
        entries += yield from pages.next()
    return Page(entries, None if pages.is_range_done else _to_cursor(entries[-1].key))


def _to_cursor(key: Key) -> str:
    return urlsafe_b64encode(encoding.to_bytes(key)).decode().rstrip("=")


def _key_in(cursor: str, keys: Range) -> bytes:
    """The cursor may have come from a browser, so it must not lead outside `keys`."""
    with suppress(ValueError, TypeError):
        key = urlsafe_b64decode(cursor + "==")
        if _to_cursor(key) == cursor and keys.start <= key < keys.end:
            return key
    raise InvalidRequest(f"after is the `next` of a page of this prefix, not {cursor!a:.80}")


class _Versions(msgspec.Struct):
    versions: list[WireEvent]
    cursor: str | None


_decode_versions = msgspec.json.Decoder(_Versions).decode


class HistoryPages:
    def __init__(self, sender: Sender, key: Key, limit: int | None) -> None:
        self.more = wants_any(limit)
        self._sender = sender
        self._path = path_of("history", encoding.to_bytes(key))
        self._left = limit
        self._cursor: str | None = None

    def next(self) -> Plan[list[Change]]:
        limit = min(self._left or PAGE_ENTRIES_DEFAULT, PAGE_ENTRIES_DEFAULT)
        path = f"{self._path}?{urlencode(encoding.options(limit=limit, cursor=self._cursor))}"
        page = yield from self._sender.request(Kind.READ, "GET", path, None, _decode_versions)
        if self._left is not None:
            self._left -= len(page.versions)
        self._cursor = page.cursor
        self.more = page.cursor is not None and self._left != 0
        return [event.to_change() for event in page.versions]


def wants_any(limit: int | None) -> bool:
    if limit is not None and limit < 0:
        raise InvalidRequest("limit is negative")
    return limit != 0
