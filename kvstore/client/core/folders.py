"""Walk one level of a prefix, a page at a time."""

from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from kvstore.api.limits import PAGE_ENTRIES_DEFAULT
from kvstore.client.core import encoding
from kvstore.client.core.effects import Kind, Plan
from kvstore.client.core.encoding import Json
from kvstore.client.core.paging import wants_any
from kvstore.client.core.sender import Sender
from kvstore.client.results import Entry, Folder, WireEntry


class _WireFolder(Struct, gc=False):
    count: int
    size: int = msgspec.field(name="bytes")
    prefix: str = ""
    prefix_base64: bytes = b""

    def to_folder(self) -> Folder:
        return Folder(self.prefix_base64 or self.prefix, self.count, self.size)


class _SizedEntry(WireEntry, gc=False):
    size: int = msgspec.field(name="bytes", default=0)


class _Page(Struct):
    entries: list[_SizedEntry]
    folders: list[_WireFolder]
    cursor: str | None
    total: _WireFolder | None = None


_decode_page = msgspec.json.Decoder(_Page).decode


class LevelPages:
    """`query` has the parameters of the first request."""

    def __init__(self, sender: Sender, kind: Kind, query: Json, limit: int | None) -> None:
        self.more = wants_any(limit)
        self.total = Folder("", 0, 0)  # Of the whole prefix, once a page has come.
        self._sender = sender
        self._kind = kind
        self._query = query
        self._left = limit

    def next(self) -> Plan[list[Entry | Folder]]:
        page = yield from self._fetch()
        found: list[Entry | Folder] = [entry.to_entry() for entry in page.entries]
        found += [folder.to_folder() for folder in page.folders]
        return sorted(found, key=_name_of, reverse="reverse" in self._query)

    def next_sizes(self) -> Plan[list[Folder]]:
        """Like `next`, in no order, and with each key as a folder of one."""
        page = yield from self._fetch()
        keys = [Folder(entry.key or entry.key_base64, 1, entry.size) for entry in page.entries]
        return keys + [folder.to_folder() for folder in page.folders]

    def _fetch(self) -> Plan[_Page]:
        limit = min(self._left or PAGE_ENTRIES_DEFAULT, PAGE_ENTRIES_DEFAULT)
        path = "/v1/kv?" + urlencode(self._query | {"limit": limit})
        page = yield from self._sender.request(self._kind, "GET", path, None, _decode_page)
        if self._left is not None:
            self._left -= len(page.entries) + len(page.folders)
        self.more = page.cursor is not None and self._left != 0
        self._query["cursor"] = page.cursor
        for name in "prefix", "prefix_base64":  # The cursor has it, and proxies limit a URL's size.
            self._query.pop(name, None)
        if page.total:
            self.total = page.total.to_folder()
        return page


def _name_of(child: Entry | Folder) -> bytes:
    return encoding.to_bytes(child.prefix if isinstance(child, Folder) else child.key)
