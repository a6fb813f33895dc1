"""A checksum of the whole LMDB file, kept up to date with each commit.

It is the sum of the hashes of the pages in use, so a commit adds the pages that it took and
subtracts those that it freed. A page that had rotted is subtracted wrongly, so copying it hides
nothing. Checking it runs no Python for each row, which makes it cheap enough to do at every start,
and over and over while the node runs.

A broken seal is only a suspicion: the flip may be in a page's unused middle. An audit decides.
"""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kvstore.storage.errors import Suspect
from kvstore.storage.lmdb_pages import FIRST_DATA_PAGE, Meta, Pages
from kvstore.storage.metadata_files import read_metadata, write_metadata

_MASK = (1 << 64) - 1
_SLICE_BYTES = 16 << 20
_BROKEN = "the state's pages do not match their checksum"


class _Stored(Struct, array_like=True):
    meta: bytes
    total: int
    committing: bool = False  # A later commit, if there is one, was never confirmed to the node.


class FileChecksum:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "SEAL"
        self._fd = os.open(directory / "data.mdb", os.O_RDWR)
        self._meta: Meta | None = None
        self._free: set[int] = set()
        self._total = 0
        self.restart_scrub()

    def matches(self) -> bool:
        """Whether the file is as it was sealed. Call this before LMDB opens it.

        A commit that a crash left unsealed is undone. The log still has all that was in it.
        """
        if not (slip := read_metadata(self._path, _Stored)):
            return False
        with suppress(Suspect):
            pages = Pages(self._fd)
            newest, older = pages.metas()
            unsealed = slip.committing and newest.commit == older.commit + 1
            meta = older if unsealed and older.raw == slip.meta else newest
            if (meta.raw, meta.page_bytes) == (slip.meta, pages.page_bytes):
                self._measure(pages, meta)
                if self._total == slip.total:
                    if meta is older:
                        pages.undo_commit()
                    return True
        self._meta = None
        return False

    def store(self) -> None:
        """Seal the file as it is. It must be sound, and durable."""
        pages = Pages(self._fd)
        if (meta := pages.metas()[0]) != self._meta:
            self._measure(pages, meta)
        write_metadata(self._path, _Stored(meta.raw, self._total))

    def before_commit(self) -> None:
        write_metadata(
            self._path, _Stored(self._check_meta().raw, self._total, True), durably=False
        )

    def after_commit(self) -> None:
        """The node must not hear of the commit until this has returned."""
        assert self._meta
        pages = Pages(self._fd)
        meta = pages.metas()[0]
        free = pages.free(meta)
        taken = self._free.union(range(self._meta.last_page + 1, meta.last_page + 1)) - free
        freed = {n for n in free - self._free if n <= self._meta.last_page}
        for sign, numbers in (1, taken), (-1, freed):
            behind = sign * pages.hash(n for n in numbers if n < self._scrubbed_to)
            ahead = sign * pages.hash(n for n in numbers if n >= self._scrubbed_to)
            self._scrubbed_sum += behind
            self._total = (self._total + behind + ahead) & _MASK
        self._meta, self._free = meta, free
        write_metadata(self._path, _Stored(meta.raw, self._total))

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
        if self._scrubbed_sum & _MASK != self._total:
            raise Suspect(_BROKEN)
        self.restart_scrub()
        return True

    def close(self) -> None:
        os.close(self._fd)

    def _check_meta(self) -> Meta:
        if (meta := Pages(self._fd).metas()[0]) != self._meta:
            raise Suspect(_BROKEN)
        return meta

    def _measure(self, pages: Pages, meta: Meta) -> None:
        self._meta, self._free = meta, pages.free(meta)
        self._total = pages.hash_range(FIRST_DATA_PAGE, meta.last_page + 1, self._free) & _MASK
