"""Bytes that went ahead of the message that they belong in, kept until that message names them."""

from typing import Generic, NamedTuple, TypeVar

from kvstore_cluster.lanes import Parcel

K = TypeVar("K")

_KEEP_MS = 60_000  # This frees what is never named.


class Item(NamedTuple):
    data: bytes
    added_ms: float
    parcel: Parcel | None = None  # Only its sender has one.

    @property
    def is_queued(self) -> bool:
        return self.parcel is not None and self.parcel.is_queued


class Preloaded(Generic[K]):
    def __init__(self) -> None:
        self.items: dict[K, Item] = {}  # Oldest first.
        self.size = 0

    def add(self, key: K, item: Item) -> None:
        if key in self.items:
            self.pop(key)
        self.items[key] = item
        self.size += len(item.data)

    def pop(self, key: K) -> Item:
        item = self.items.pop(key)
        self.size -= len(item.data)
        return item

    def trim(self, now_ms: float, bytes_max: float = float("inf")) -> None:
        while self.items:
            key, oldest = next(iter(self.items.items()))
            if self.size <= bytes_max and now_ms - oldest.added_ms < _KEEP_MS:
                return
            self.pop(key)
