"""An empty database to put under the store's tables, which then keep everything in memory."""

from collections.abc import Callable

from kvstore.api.operations import Range
from kvstore.storage.tables import Rows


class NoRows:
    def getter(self, table: str) -> Callable[[bytes], bytes | None]:
        return lambda key: None

    def scan(self, table: str, keys: Range, reverse: bool, limit: int) -> Rows:
        return {}
