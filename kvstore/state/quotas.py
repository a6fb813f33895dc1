"""Limits on the bytes under prefixes. They need feature level 2.

A quota's `used` is the bytes of the keys that begin with its prefix and of their values, and
likewise of the jobs in queues. Every change adjusts it as it is stored, so it is exact, and every
node refuses the same commands. A command is refused only if it would raise `used`, and leave it
above the limit. Quotas may nest, and then each applies.
"""

from bisect import bisect_right

from msgspec import Struct

from kvstore.api import limits
from kvstore.api.errors import InvalidRequest, QuotaExceeded, quoted
from kvstore.api.operations import END, Range


class Quota(Struct, array_like=True, eq=False):
    prefix: bytes
    bytes_max: int
    used: int

    def check(self, growth: int) -> None:
        """The message leaves out `used`, which a token that may only write must not learn."""
        if growth > 0 and self.used + growth > self.bytes_max:
            raise QuotaExceeded(
                f"the write would take the prefix {quoted(self.prefix)} past its quota of "
                f"{self.bytes_max:,} bytes; deletes work"
            )


class Quotas:
    def __init__(self, stored: list[Quota]) -> None:
        """It keeps `stored` up to date, in order. While that is empty, callers skip all checks."""
        self.all = stored
        self._index()

    def covering(self, name: bytes) -> tuple[Quota, ...]:
        return self._covering[bisect_right(self._starts, name) - 1]

    def next_bound(self, name: bytes) -> bytes:
        """The same quotas cover every name from this one up to that."""
        at = bisect_right(self._starts, name)
        return self._starts[at] if at < len(self._starts) else END

    def add(self, name: bytes, size: int) -> None:
        """Account for a change in the size of a key, or of a queue."""
        for quota in self.covering(name):
            quota.used += size

    def set(self, quota: Quota) -> None:
        others = [it for it in self.all if it.prefix != quota.prefix]
        if len(others) >= limits.QUOTAS_MAX:
            raise InvalidRequest(f"there are {limits.QUOTAS_MAX:,} quotas; remove some")
        self.all[:] = sorted([*others, quota], key=lambda it: it.prefix)
        self._index()

    def remove(self, prefix: bytes) -> bool:
        """Returns whether there was such a quota."""
        count = len(self.all)
        self.all[:] = [it for it in self.all if it.prefix != prefix]
        self._index()
        return len(self.all) < count

    def _index(self) -> None:
        """Cut the keys into ranges, so that the same quotas cover all the keys of each."""
        starting = {quota.prefix: quota for quota in self.all}
        ends = {Range.of_prefix(prefix).end for prefix in starting}
        self._starts = sorted({b"", *starting, *ends})
        self._covering: list[tuple[Quota, ...]] = []
        around: tuple[Quota, ...] = ()
        for start in self._starts:
            around = tuple(quota for quota in around if start.startswith(quota.prefix))
            if start in starting:
                around += (starting[start],)
            self._covering.append(around)
