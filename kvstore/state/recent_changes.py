"""The keys that have changed since a revision, found by walking the history back from its end.

A scan at that revision needs the keys that were deleted since, and a validation needs those that
changed at all. The tables have them too, but mixed with every older tombstone or key of the range.
Which way is shorter cannot be known beforehand, so `Reader` gives each the same effort by turns.
"""

from collections.abc import Mapping

from kvstore.api.operations import Range
from kvstore.state.budget import Budget
from kvstore.state.keys import Keys
from kvstore.state.steps import Steps
from kvstore.storage.tables import Layer, merge


class RecentChanges:
    def __init__(self, keys: Keys, since: int, budget: Budget) -> None:
        self._keys = keys
        self._since = since
        self._budget = budget
        self._changed: Layer[None] = Layer()
        # The records after the first of these serials, up to the second, have been seen.
        self._from = self._to = keys.counters.serial

    def walk_back(self, effort: int) -> Steps[bool]:
        """Go about that many rows further back. Returns whether it has reached the revision."""
        while effort > 0:
            self._keys.check_readable(self._since)
            if self._from == self._keys.counters.floor_serial:
                return True
            if not (cost := self._note(self._from)):
                return True
            self._from -= 1
            effort -= cost
            yield cost
        return False

    def walk_forward(self) -> Steps[None]:
        """Take in what was written during pauses. `scan` must follow with no pause."""
        while self._to < self._keys.counters.serial:
            self._keys.check_readable(self._since)
            self._to += 1
            yield self._note(self._to)

    def scan(
        self, keys: Range, reverse: bool, limit: int, unchanged_too: bool
    ) -> tuple[Mapping[bytes, bytes], Range | None]:
        """Like `Keys.scan`, but with no older tombstone."""
        changed, rest = self._changed.scan(keys, reverse, limit)
        recent = {key: row for key in changed if (row := self._keys.head_row(key, self._since))}
        if not unchanged_too:
            return recent, rest
        live = self._keys.scan(keys, self._keys.counters.last_delete, reverse, limit)
        return merge([live, (recent, rest)], reverse)

    def _note(self, serial: int) -> int:
        """Returns what the record cost to read, or 0 if it is not recent."""
        change = self._keys.peek(serial)
        self._budget.charge(1, len(change.value))
        if change.revision <= self._since:
            return 0
        if change.key:
            self._changed.rows[change.key] = None
        return change.cost
