"""What a row is given: the kind of cluster that it runs on, and the settings of one sample."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

OURS, ETCD = "kvstore", "etcd"
BASELINE = "6dc0a3a"  # The commit of kvstore that the CPU of an operation is compared with.
DRAWN_PER_SECOND = 40_000  # About as many requests as a store can answer.


@dataclass(frozen=True, eq=False)
class Setup:
    """The rows that name the same one share a cluster of each store, in the order listed."""

    nodes: int = 3
    keys: int = 100_000  # Written before the first row.
    value_bytes: int = 256
    delay_ms: int = 0  # Added between nodes, each way.
    sync_ms: int = 0  # Added to each fsync and fdatasync.
    flags: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By store.
    scheme: str = "http"
    gateway: bool = False  # kvstore is sent etcd's requests.


@dataclass(frozen=True)
class Settings:
    seconds: int
    soak_seconds: int
    level_seconds: int
    shrink: int = 1
    setup: Setup = field(default_factory=Setup)
    round: int = 0
    peak: float | None = None  # etcd's figure in the row that this one is paced by.

    def scaled(self, count: int) -> int:
        """A count of keys, watchers or the like, which a trial run makes smaller."""
        return max(count // self.shrink, min(count, 10))

    @property
    def keys(self) -> Sequence[str]:
        """All that the cluster was filled with, in order."""
        return numbered("key-", self.scaled(self.setup.keys))

    @property
    def value(self) -> str:
        return value_of(self.setup.value_bytes)

    @property
    def draws(self) -> int:
        """How many requests are worth building for one sample."""
        return self.scaled(DRAWN_PER_SECOND * self.seconds)

    def drawn(self, count: int | None = None) -> list[str]:
        """Random keys: the same for both stores, and new ones each round."""
        keys = self.keys
        return random.Random(self.round).sample(keys, min(count or self.draws, len(keys)))


@cache
def numbered(prefix: str, count: int) -> Sequence[str]:
    """Dropping a key's last n digits gives the prefix of 10**n of them."""
    return [f"{prefix}{number:07}" for number in range(count)]


@cache
def value_of(size_bytes: int) -> str:
    return random.Random(0).randbytes(size_bytes // 2).hex()
