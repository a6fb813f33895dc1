"""The options and cursors of the lists of leases, locks, queues and keys' names."""

from typing import Annotated

from msgspec import Meta

from kvstore.api.operations import END, Range
from kvstore.api.rest.positions import Cursor, read_cursor, write_cursor
from kvstore.frontends.rest.inputs import ReadOptions

_PAGE_MAX = 1000


class PageOptions(ReadOptions, frozen=True):
    limit: Annotated[int, Meta(ge=1)] = _PAGE_MAX
    cursor: str | None = None
    search_base64: bytes = b""

    @property
    def search(self) -> str:
        return self.search_base64.decode(errors="replace")

    def to_page(self, cluster: int) -> tuple[Range, int]:
        """Which names are wanted, and how many of them."""
        names = (
            Range(b"", END) if self.cursor is None else read_cursor(self.cursor, cluster).remaining
        )
        return names, min(self.limit, _PAGE_MAX)


def cursor_for(rest: Range | None, cluster: int) -> str | None:
    return write_cursor(Cursor(cluster, 0, rest, reverse=False)) if rest else None
