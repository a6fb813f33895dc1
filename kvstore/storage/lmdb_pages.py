"""Find and hash the pages in use in an LMDB 0.9 file, without LMDB, which damage could crash.

A commit never changes a page that the one before it uses. It uses every page up to its last, except
the two meta pages and those in its free list.

Reading every row through LMDB instead took 740 ms of CPU for 300,000 rows, where this takes 10. Nor
could that follow commits page by page, as the scrub must.
"""

import os
import re
import struct
from array import array
from collections.abc import Iterable, Iterator
from random import Random
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from kvstore.storage.errors import Suspect

FIRST_DATA_PAGE = 2  # The pages before it are the meta pages.

_HEADER_BYTES = 16
_PAGE = struct.Struct("=10xHH")  # Flags, and where the offsets of its nodes end.
_GAP = struct.Struct("=Q2xHHH")  # A page's number and flags, and the ends of its unused middle.
_NODE = struct.Struct("=IHH")  # Data size or child page, flags, key size.
_META = struct.Struct("=24xI36xQ40xQQQ")  # The fields of `Meta` that follow `raw`.
_BRANCH = _BIG_DATA = 1
_LEAF = 2
_SAMPLE_PAGES = 1024
_NO_PAGE = (1 << 64) - 1
_RUN_PAGES = 64  # Read at once: few enough to stay in the processor's cache.

# A byte for each page, which is 1 if the page is free. After a large delete, a set of their numbers
# would take a hundred times the memory.
FreeMap = bytearray


def changed_pages(before: FreeMap, after: FreeMap) -> tuple[list[int], list[int]]:
    """The pages that a commit took, and those that it freed. The file may have grown."""
    difference = int.from_bytes(before.ljust(len(after), b"\1")) ^ int.from_bytes(after)
    changed = [match.start() for match in re.finditer(b"\1", difference.to_bytes(len(after)))]
    return [n for n in changed if not after[n]], [n for n in changed if after[n]]


class Meta(NamedTuple):
    raw: bytes
    page_bytes: int
    free_root: int
    main_root: int  # The one page that has each table's name and root.
    last_page: int
    commit: int


class Pages:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self.page_bytes = self._meta_at(0).page_bytes

    def metas(self) -> tuple[Meta, Meta]:
        """The meta page of the newest commit, which LMDB uses, and that of the one before."""
        first, second = self._meta_at(0), self._meta_at(self.page_bytes)
        return (second, first) if second.commit > first.commit else (first, second)

    def free(self, meta: Meta) -> FreeMap:
        try:
            free = FreeMap(meta.last_page + 1)
            for numbers in self._free_lists(meta.free_root, set()):
                for number in numbers[1 : 1 + numbers[0]]:  # The first is the list's length.
                    free[number] = 1
        except (struct.error, ValueError, IndexError, OverflowError, RecursionError, MemoryError):
            raise Suspect("the state's list of free pages cannot be read") from None
        return free

    def hash(self, numbers: Iterable[int]) -> int:
        """The sum of these pages' hashes."""
        fd, size = self._fd, self.page_bytes
        return sum(xxh3_64_intdigest(os.pread(fd, size, n * size), n) for n in numbers)

    def hash_range(self, start: int, end: int, free: FreeMap) -> int:
        """Like `hash` of the pages in a range that are not free, with far fewer reads."""
        total, size = 0, self.page_bytes
        for first in range(start, end, _RUN_PAGES):
            run = range(first, min(first + _RUN_PAGES, end))
            if used := [n for n in run if not free[n]]:
                data = memoryview(self._read(first * size, len(run) * size))
                if len(data) < (used[-1] + 1 - first) * size:
                    raise Suspect("the state's file has lost its end")
                pages = [data[(n - first) * size : (n + 1 - first) * size] for n in used]
                total += sum(map(xxh3_64_intdigest, pages, used))
        return total

    def live_bytes(self, meta: Meta, free: FreeMap) -> int:
        """The size of the pages in use, less their unused middles, which a sample estimates."""
        numbers, size = range(FIRST_DATA_PAGE, meta.last_page + 1), self.page_bytes
        drawn = Random(0).sample(numbers, min(len(numbers), _SAMPLE_PAGES))
        sample = [n for n in drawn if not free[n]]
        unused = 0
        for n in sample:
            header = os.pread(self._fd, _GAP.size, n * size).ljust(_GAP.size)
            number, flags, lower, upper = _GAP.unpack(header)
            # The other pages hold large values, and most of them have no header.
            if number == n and flags in (_BRANCH, _LEAF) and lower <= upper <= size:
                unused += upper - lower
        return free.count(0) * (size - unused // max(len(sample), 1))

    def undo_commit(self) -> None:
        """Go back to the commit before the newest. No process may have the file open in LMDB."""
        newest, older = self.metas()
        # Overwrite the newest meta page with a copy of the older. Commit N belongs on page N % 2,
        # so the copy is numbered one below the older, which thereby becomes the newest.
        raw = older.raw[:-8] + struct.pack("=Q", older.commit - 1)
        os.pwrite(self._fd, raw, newest.commit % 2 * self.page_bytes + _HEADER_BYTES)

    def _read(self, offset: int, size: int) -> bytes:
        """Reads no further than the file's end, because a damaged offset or size may be huge."""
        size = min(size, os.fstat(self._fd).st_size - offset)
        return os.pread(self._fd, size, offset) if size > 0 else b""

    def _meta_at(self, offset: int) -> Meta:
        if len(raw := self._read(offset + _HEADER_BYTES, _META.size)) < _META.size:
            raise Suspect("the state's file has lost its end")
        return Meta(raw, *_META.unpack(raw))

    def _free_lists(self, number: int, seen: set[int]) -> Iterator["array[int]"]:
        """Walk the B-tree of free pages from page `number`. Each value is a list of pages."""
        if number == _NO_PAGE:
            return
        if number in seen:
            raise ValueError("a cycle")
        seen.add(number)
        page = self._read(number * self.page_bytes, self.page_bytes)
        page_flags, end = _PAGE.unpack_from(page)
        for at in array("H", page[_HEADER_BYTES:end]):
            size, flags, key_bytes = _NODE.unpack_from(page, at)
            at += _NODE.size + key_bytes
            if page_flags & _BRANCH:
                yield from self._free_lists(flags << 32 | size, seen)
            elif flags & _BIG_DATA:
                (first,) = struct.unpack_from("=Q", page, at)
                yield array("Q", self._read(first * self.page_bytes + _HEADER_BYTES, size))
            else:
                yield array("Q", page[at : at + size])
