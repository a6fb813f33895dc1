"""A checksum of the whole LMDB file, kept up to date with each commit.

It is the sum of the hashes of the pages in use, so a commit adds the pages that it took and
subtracts those that it freed. If a freed page was damaged, the wrong hash is subtracted and the sum
stays wrong, so a commit that copies a damaged page does not hide the damage. Checking the sum runs
no Python for each row, so it is done at start-up, and continually by a scrub in the background.

A quick start leaves a large file's pages to the scrub. Until the scrub has passed, the next start
is not a quick one, so damage that crashes the process cannot do so over and over.

A mismatch only raises `Suspect`, because the changed bytes may be in the unused middle of a page.
An audit of every row decides. The checksum is stored in the file `SEAL`, beside LMDB's.
"""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from kvstore.storage.errors import Suspect
from kvstore.storage.lmdb_pages import FIRST_DATA_PAGE, FreeMap, Meta, Pages, changed_pages
from kvstore.storage.metadata_files import read_metadata, write_metadata

_MASK = (1 << 64) - 1
_SLICE_BYTES = 16 << 20
_CHECK_AT_START_BYTES_MAX = 256 << 20  # This takes under 0.1 s from the page cache.
_MISMATCH = "the state's pages do not match their checksum"


class _Stored(Struct, array_like=True):
    meta: bytes  # LMDB's meta page, which identifies the commit that `total` is for.
    total: int
    committing: bool = False  # A later commit, if there is one, was never confirmed to the node.
    quick_sum: int | None = None  # What a quick start checks. Without it there is none.


class FileChecksum:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "SEAL"
        self._fd = os.open(directory / "data.mdb", os.O_RDWR)
        self._meta: Meta | None = None
        self._free = FreeMap()
        self._total = 0
        self.is_checked = True  # False from a quick start or a mismatch, until a scrub passes.
        self.restart_scrub()

    def matches(self, *, quick: bool = False) -> bool:
        """Whether the file matches the stored checksum. Call this before LMDB opens it.

        If a crash came between a commit and the storing of its checksum, that commit is undone.
        The log still has all that was in it.
        """
        if not (stored := read_metadata(self._path, _Stored)):
            return False
        with suppress(Suspect):
            pages = Pages(self._fd)
            newest, older = pages.metas()
            crashed_after_commit = (
                stored.committing and older.raw == stored.meta and newest.commit == older.commit + 1
            )
            meta = older if crashed_after_commit else newest
            if meta.raw == stored.meta and meta.page_bytes == pages.page_bytes:
                if quick and self._can_start_quickly(pages, meta, stored):
                    self._total, self.is_checked = stored.total, False
                else:
                    self._compute(pages, meta)
                if self._total == stored.total:
                    if crashed_after_commit:
                        pages.undo_commit()
                    return True
        self._meta = None
        return False

    def is_current(self) -> bool:
        """Whether the checksum is for the file's newest commit."""
        return Pages(self._fd).metas()[0] == self._meta

    def store(self) -> None:
        """Store the checksum of the file as it is now. The file must be undamaged and synced."""
        pages = Pages(self._fd)
        if (meta := pages.metas()[0]) != self._meta:
            self._compute(pages, meta)
        self._write()

    def before_commit(self) -> None:
        self._check_meta()
        self._write(committing=True)

    def after_commit(self) -> int:
        """Update the checksum, and return the bytes that the commit wrote.

        The node must not hear of the commit until this has returned.
        """
        assert self._meta
        pages = Pages(self._fd)
        meta = pages.metas()[0]
        free = pages.free(meta)
        taken, freed = changed_pages(self._free, free)
        for sign, numbers in (1, taken), (-1, freed):
            # The scrub will not come back to the pages behind it, so correct its sum for those.
            behind = sign * pages.hash(n for n in numbers if n < self._scrubbed_to)
            ahead = sign * pages.hash(n for n in numbers if n >= self._scrubbed_to)
            self._scrubbed_sum += behind
            self._total = (self._total + behind + ahead) & _MASK
        self._meta, self._free = meta, free
        self._write()
        return len(taken) * meta.page_bytes

    def live_bytes(self) -> int:
        """About what the rows would take in full pages."""
        return Pages(self._fd).live_bytes(self._check_meta(), self._free)

    def restart_scrub(self) -> None:
        self._scrubbed_to, self._scrubbed_sum = FIRST_DATA_PAGE, 0

    def scrub(self) -> bool:
        """Check one more slice; commits may come between. Returns whether that ended a pass."""
        meta = self._check_meta()
        end = min(self._scrubbed_to + _SLICE_BYTES // meta.page_bytes, meta.last_page + 1)
        self._scrubbed_sum += Pages(self._fd).hash_range(self._scrubbed_to, end, self._free)
        self._scrubbed_to = end
        if end <= meta.last_page:
            return False
        if (matches := self._scrubbed_sum & _MASK == self._total) != self.is_checked:
            self.is_checked = matches
            self._write()
        if not matches:
            raise Suspect(_MISMATCH)
        self.restart_scrub()
        return True

    def close(self) -> None:
        os.close(self._fd)

    def _write(self, *, committing: bool = False) -> None:
        assert self._meta
        stored = _Stored(self._meta.raw, self._total, committing)
        if self.is_checked:
            stored.quick_sum = self._quick_sum(Pages(self._fd), self._meta)
        write_metadata(self._path, stored, durably=not committing)

    def _can_start_quickly(self, pages: Pages, meta: Meta, stored: _Stored) -> bool:
        self._meta, self._free = meta, pages.free(meta)
        used_bytes = self._free.count(0) * meta.page_bytes
        past_the_end = self._free[os.fstat(self._fd).st_size // meta.page_bytes :]
        return (
            used_bytes > _CHECK_AT_START_BYTES_MAX
            and self._quick_sum(pages, meta) == stored.quick_sum
            and all(past_the_end)
        )

    def _quick_sum(self, pages: Pages, meta: Meta) -> int:
        """A checksum of the free list and of the list of tables, which cannot wait for the scrub.

        With a wrong free list, commits would overwrite rows. With a changed name, LMDB would make
        an empty table, and with a changed root a whole table could be stale.
        """
        return (xxh3_64_intdigest(self._free) + pages.hash([meta.main_root])) & _MASK

    def _check_meta(self) -> Meta:
        """Returns the newest meta page, which must still be the one that was last seen."""
        if (meta := Pages(self._fd).metas()[0]) != self._meta:
            raise Suspect(_MISMATCH)
        return meta

    def _compute(self, pages: Pages, meta: Meta) -> None:
        self._meta, self._free = meta, pages.free(meta)
        self._total = pages.hash_range(FIRST_DATA_PAGE, meta.last_page + 1, self._free) & _MASK
