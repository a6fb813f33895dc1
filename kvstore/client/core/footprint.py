"""What a run of a transaction touched, so that the next run can lock it all up front.

It is only a forecast. Whatever it misses is locked when it is needed.
"""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TypeVar

from kvstore.api.limits import MIB
from kvstore.api.operations import Range
from kvstore.client.core import encoding
from kvstore.client.core.encoding import Json
from kvstore.client.results import WireEntry

T = TypeVar("T")

# All far below the server's limits, so that the forecast never makes a transaction fail.
_KEYS_MAX = 1000
_RANGES_MAX = 100
_FETCH_BYTES_MAX = MIB


class Footprint:
    def __init__(self) -> None:
        self.keys: dict[bytes, bool] = {}  # True for what was written, or claimed for a write.
        self.ranges: dict[Range, bool] = {}
        self.complete = False  # Whether the run got as far as its commit.
        self._read_bytes: dict[bytes, int] = {}

    def note_reads(self, keys: Iterable[bytes], found: Mapping[bytes, WireEntry | None]) -> None:
        for key in keys:
            entry = found[key]
            self._read_bytes[key] = len(entry.value_base64 or entry.value) if entry else 0

    def merged_with(self, earlier: "Footprint | None") -> "Footprint":
        """If this run ended before its commit, add what the earlier run touched."""
        if earlier and not self.complete:
            self.keys = _strongest(earlier.keys, self.keys)
            self.ranges = _strongest(earlier.ranges, self.ranges)
            self._read_bytes = earlier._read_bytes | self._read_bytes
        return self

    def begin_fields(self) -> Json:
        locks = [encoding.key_field(key) | {"shared": not w} for key, w in self._locked_keys()]
        for keys, written in islice(self.ranges.items(), _RANGES_MAX):
            locks.append(encoding.range_fields(keys) | {"shared": not written})
        return {"mode": "2pl", "lock": locks}

    def locked_exclusively(self) -> set[bytes]:
        return {key for key, written in self._locked_keys() if written}

    def worth_fetching(self) -> list[bytes]:
        keys, size = [], 0
        for key, _ in self._locked_keys():
            if key in self._read_bytes:
                size += self._read_bytes[key]
                if size < _FETCH_BYTES_MAX:
                    keys.append(key)
        return keys

    def _locked_keys(self) -> Iterable[tuple[bytes, bool]]:
        return islice(self.keys.items(), _KEYS_MAX)


def _strongest(earlier: dict[T, bool], later: dict[T, bool]) -> dict[T, bool]:
    return earlier | {span: written or earlier.get(span, False) for span, written in later.items()}
