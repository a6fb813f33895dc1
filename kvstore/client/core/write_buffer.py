"""A transaction's writes that the server has not seen yet, and what they mean for its reads."""

from msgspec import Raw

from kvstore.api.operations import Range
from kvstore.client.core import encoding
from kvstore.client.core.encoding import Json, encode
from kvstore.client.results import WireEntry, decode_entry


class WriteBuffer:
    def __init__(self) -> None:
        self.values: dict[bytes, Raw | None] = {}  # The put, or None, that settles a key's value.
        self._operations: list[Raw] = []
        self._keys: set[bytes] = set()
        self._ranges: list[Range] = []
        self._append_ranges: list[Range] = []

    def put(self, key: bytes, value: object, expiry: Json) -> None:
        self.values[key] = self._keep(encoding.put(key, value, expiry))
        self._keys.add(key)

    def delete(self, key: bytes, operation: Json) -> None:
        self._keep(operation)
        self.values[key] = None
        self._keys.add(key)

    def modify(self, key: bytes, operation: Json) -> None:
        """Keep an operation whose result depends on what the key has."""
        self._keep(operation)
        self.values.pop(key, None)
        self._keys.add(key)

    def delete_range(self, keys: Range, operation: Json) -> None:
        self._keep(operation)
        self.values = {key: put for key, put in self.values.items() if not _holds(keys, key)}
        self._ranges.append(keys)

    def append(self, prefix: bytes, value: object, expiry: Json) -> None:
        self._keep(encoding.append(prefix, value, expiry))
        self._append_ranges.append(Range(prefix + b"0", prefix + b":"))  # A digit comes next.

    def on_queue(self, operation: Json) -> None:
        self._keep(operation)

    def entry(self, key: bytes) -> WireEntry | None:
        """For a key in `values`. A put has the same fields as an entry, less the revisions."""
        put = self.values[key]
        return None if put is None else decode_entry(put)

    def affects(self, key: bytes) -> bool:
        return key in self._keys or any(_holds(keys, key) for keys in self._ranges)

    def overlaps(self, keys: Range) -> bool:
        return any(_holds(keys, key) for key in self._keys) or any(
            keys.start < other.end and other.start < keys.end
            for other in self._ranges + self._append_ranges
        )

    def take(self) -> list[Raw]:
        operations = self._operations
        self.values, self._operations, self._keys = {}, [], set()
        self._ranges, self._append_ranges = [], []
        return operations

    def _keep(self, operation: Json) -> Raw:
        self._operations.append(encoded := Raw(encode(operation)))
        return encoded


def _holds(keys: Range, key: bytes) -> bool:
    return keys.start <= key < keys.end
