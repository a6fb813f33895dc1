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


class _Page(Struct):
    entries: list[WireEntry]
    folders: list[_WireFolder]
    cursor: str | None


_decode_page = msgspec.json.Decoder(_Page).decode


class LevelPages:
    """`query` has the parameters of the first request."""

    def __init__(self, sender: Sender, kind: Kind, query: Json, limit: int | None) -> None:
        self.more = wants_any(limit)
        self._sender = sender
        self._kind = kind
        self._query = query
        self._left = limit

    def next(self) -> Plan[list[Entry | Folder]]:
        query, limit = self._query, min(self._left or PAGE_ENTRIES_DEFAULT, PAGE_ENTRIES_DEFAULT)
        path = "/v1/kv?" + urlencode(query | {"limit": limit})
        page = yield from self._sender.request(self._kind, "GET", path, None, _decode_page)
        found: list[Entry | Folder] = [entry.to_entry() for entry in page.entries]
        found += [Folder(it.prefix or it.prefix_base64, it.count, it.size) for it in page.folders]
        if self._left is not None:
            self._left -= len(found)
        self.more = page.cursor is not None and self._left != 0
        query["cursor"] = page.cursor
        for name in "prefix", "prefix_base64":  # The cursor has it, and proxies limit a URL's size.
            query.pop(name, None)
        return sorted(found, key=_name_of, reverse="reverse" in query)


def _name_of(child: Entry | Folder) -> bytes:
    return encoding.to_bytes(child.prefix if isinstance(child, Folder) else child.key)
