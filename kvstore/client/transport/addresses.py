"""Order the addresses of a host name, so that one that has hung is the last to be tried."""

from collections.abc import Callable
from math import inf
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

_REMEMBERED_MAX = 1024


class AddressOrder:
    def __init__(self) -> None:
        self._failed_at: dict[str, float] = {}

    def note_failure(self, address: str) -> None:
        if len(self._failed_at) >= _REMEMBERED_MAX:
            self._failed_at = {}
        self._failed_at[address] = monotonic()

    def sort(self, found: list[T], address_of: Callable[[T], str]) -> list[T]:
        return sorted(found, key=lambda it: self._failed_at.get(address_of(it), -inf))
