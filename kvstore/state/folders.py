"""List one level of the keys under a prefix, as a directory would be listed.

A key that has the delimiter somewhere after the prefix is in a folder, whose name is the key up to
and including that delimiter. A page has the other keys, and the folders' totals, at one revision.

A folder's first few keys are counted as the scan passes them. A larger folder is measured by
`kvstore.state.range_counts`, less what has changed since the revision, and the scan jumps over it.
"""

from collections import Counter
from typing import NamedTuple

from msgspec import Struct

from kvstore.api import limits
from kvstore.api.operations import List, Range
from kvstore.state import history, large_parts
from kvstore.state.budget import Budget, escaped_size
from kvstore.state.keys import Head
from kvstore.state.range_counts import SEGMENT_KEYS
from kvstore.state.reader import Reader, Version, without_value
from kvstore.state.results import Listed
from kvstore.state.spans import intersection
from kvstore.state.state import State
from kvstore.state.steps import Steps

_SCANNED_KEYS_MAX = 8  # Of one folder. Measuring it costs about as much as scanning this many.


class Level(NamedTuple):
    prefix: bytes
    delimiter: bytes
    bytes_min: int = 0  # Smaller keys and folders are left out.

    def folder_of(self, key: bytes) -> bytes | None:
        at = key.find(self.delimiter, len(self.prefix))
        return None if at < 0 else key[: at + len(self.delimiter)]


class Folder(Struct, gc=False):
    prefix: bytes
    count: int = 0
    size: int = 0  # Of its keys and their values.


class LevelPage(Struct):
    revision: int
    keys: Listed
    sizes: list[int]  # Of each of those keys with its value.
    folders: list[Folder]
    total: Folder | None = None  # Of the whole prefix. Only the first page has it.
    rest: Range | None = None


def list_level(state: State, level: Level, listing: List) -> Steps[LevelPage]:
    """`listing` has the part of the prefix that is still to be listed."""
    view = Reader(state, state.revision, Budget(limited=False)).at(listing.revision)
    return (yield from _Lister(state, view, level, listing).run())


class _Lister:
    def __init__(self, state: State, view: Reader, level: Level, listing: List) -> None:
        self._keys = keys = state.keys
        self._view = view
        self._level = level
        self._listing = listing
        self._page = LevelPage(view.revision, Listed([], False, listing.keys_only), [], [])
        self._can_measure = False  # If it cannot, every key is scanned.
        # What the records after the revision, up to this serial, have added to each folder. The
        # prefix counts as one.
        self._serial = history.serial_at(keys, view.revision)
        self._added_keys, self._added_bytes = Counter[bytes](), Counter[bytes]()
        self._removed_bytes = 0  # By those of the records that made a key smaller.

    def run(self) -> Steps[LevelPage]:
        page, listing, prefix = self._page, self._listing, self._level.prefix
        if counts := self._keys.counts:
            present = yield from counts.measure(listing.range)
            self._can_measure = self._keys.counters.serial - self._serial <= present.keys
        if listing.range == Range.of_prefix(prefix):
            page.total = yield from (self._measure if self._can_measure else self._add_up)(prefix)
        reverse = listing.reverse
        for part in (yield from self._parts_to_scan())[:: -1 if reverse else 1]:
            if (stop := (yield from self._scan(intersection(part, listing.range)))) is not None:
                start, end = listing.range.start, listing.range.end
                page.rest = Range(start, stop + b"\0") if reverse else Range(stop, end)
                break
        self._drop_last_folder_if_small()
        return page

    def _parts_to_scan(self) -> Steps[list[Range]]:
        keys, counts, level = self._listing.range, self._keys.counts, self._level
        if not (counts and level.bytes_min and self._can_measure and keys.start < keys.end):
            return [keys]
        segments = counts.segments_in(keys)
        yield from self._note_changes_up_to(self._keys.counters.serial)
        least_bytes = level.bytes_min - self._removed_bytes
        return (yield from large_parts.find(segments, least_bytes, level.folder_of))

    def _scan(self, rest: Range) -> Steps[bytes | None]:
        """Returns the key at which the page was full, if it was."""
        page, reverse = self._page, self._listing.reverse
        while rest.start < rest.end:
            stop = yield from self._view.each(rest, self._visit, reverse, _SCANNED_KEYS_MAX + 2)
            if stop is None or page.keys.more:
                return stop
            page.folders[-1] = yield from self._measure(name := page.folders[-1].prefix)
            passed = Range.of_prefix(name)
            rest = Range(rest.start, passed.start) if reverse else Range(passed.end, rest.end)
        return None

    def _visit(self, key: bytes, found: Version) -> bool:
        """Stops when the page is full, or in a folder that should be measured."""
        page, budget, name = self._page, self._view.budget, self._level.folder_of(key)
        if not (page.folders and page.folders[-1].prefix == name):
            if name is None and self._size_of(found) < self._level.bytes_min:
                return True
            self._drop_last_folder_if_small()
            shown = len(page.sizes) + len(page.folders)
            if shown == self._listing.limit or budget.read_bytes >= limits.PAGE_BYTES_MAX:
                page.keys.more = True
                return False
            if name is None:
                self._show_key(key, found)
                return True
            budget.read(escaped_size(name))
            page.folders.append(Folder(name))
        folder = page.folders[-1]
        folder.count += 1
        folder.size += self._size_of(found)
        return not (self._can_measure and folder.count > _SCANNED_KEYS_MAX)

    def _drop_last_folder_if_small(self) -> None:
        if (folders := self._page.folders) and folders[-1].size < self._level.bytes_min:
            folders.pop()

    def _show_key(self, key: bytes, found: Version) -> None:
        if self._listing.keys_only:
            self._view.budget.read(escaped_size(key))
            self._page.keys.records.append(without_value(key, found))
        else:
            self._page.keys.records.append(self._view.read(found))
        self._page.sizes.append(self._size_of(found))

    def _size_of(self, found: Version) -> int:
        if isinstance(found, Head) and found.size:
            return found.size
        record = self._view.load(found)
        return len(record.key) + len(record.value)

    def _add_up(self, prefix: bytes) -> Steps[Folder]:
        folder = Folder(prefix)

        def add(key: bytes, found: Version) -> bool:
            folder.count += 1
            folder.size += self._size_of(found)
            return True

        yield from self._view.each(Range.of_prefix(prefix), add)
        return folder

    def _measure(self, prefix: bytes) -> Steps[Folder]:
        assert self._keys.counts
        present = yield from self._keys.counts.measure(Range.of_prefix(prefix), with_bytes=True)
        yield from self._note_changes_up_to(self._keys.counters.serial)
        yield min(present.keys, SEGMENT_KEYS) // 4
        count = present.keys - self._added_keys[prefix]
        return Folder(prefix, count, present.bytes - self._added_bytes[prefix])

    def _note_changes_up_to(self, serial: int) -> Steps[None]:
        keys, level = self._keys, self._level
        while self._serial < serial:
            keys.check_readable(self._view.revision)
            self._serial += 1
            change = keys.record(self._serial)
            if change.key and change.key.startswith(level.prefix):
                count, size = 0, 0
                if change.version:
                    count, size = 1, len(change.key) + len(change.value)
                if change.previous and (old := keys.record(change.previous)).version:
                    count, size = count - 1, size - len(old.key) - len(old.value)
                    self._removed_bytes += max(0, -size)
                for name in level.prefix, level.folder_of(change.key):
                    if name is not None:
                        self._added_keys[name] += count
                        self._added_bytes[name] += size
            yield 1 + len(change.value) // 2048
