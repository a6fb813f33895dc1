"""A log's files, with a metadata file, `LOG_END`, that says how far they reach.

The log alone cannot tell a lost or damaged end from a torn write. `LOG_END` names the newest
segment, its size, and where its synced frames end. It is written after every sync, before anyone is
told of that sync, but is itself synced only when a segment begins and at a clean stop. So it is
exact after the process dies. After a power cut it may be behind the log, but it is never ahead.

What lies beyond that end and is not a whole frame is dropped. It is logged, and kept in `torn/`.
"""

import errno
import logging
import os
import tempfile
from pathlib import Path

from msgspec import Struct

from kvstore.storage.errors import Damaged
from kvstore.storage.files import RealFiles, sync_path
from kvstore.storage.metadata_files import encode_metadata, read_metadata, write_metadata

log = logging.getLogger("kvstore")

END, TORN = "LOG_END", "torn"  # Outside the log's directory, so that they survive its loss.


class LostEnd(Damaged):
    """What is left of the log is intact, but `LOG_END` says that more was synced."""


class _End(Struct, array_like=True, gc=False):
    name: str = ""
    size: int = 0  # The file is at least this long,
    synced: int = 0  # and its frames reach at least this far.


class LogFiles(RealFiles):
    def __init__(self, directory: Path, allocate_bytes: int) -> None:
        super().__init__(directory, allocate_bytes)
        self._end_path = directory.with_name(END)
        self._end = end = read_metadata(self._end_path, _End) or _End()
        self._written = 0
        # The newest segment and the preallocated one, as they were when `LOG_END` was last synced.
        self._end_synced_for: tuple[str, str | None] | None = None
        if not end.name:
            write_metadata(self._end_path, end)  # Create it now, before the disk can fill.
        elif (newest := max(self.names(), default="")) < end.name:
            raise LostEnd(f"data is missing: the log segment {directory / end.name} is gone")
        elif newest == end.name and (directory / newest).stat().st_size < end.size:
            raise LostEnd(f"the log is damaged: {directory / end.name} has lost its end")
        self._end_fd = os.open(self._end_path, os.O_WRONLY)

    def write(self, name: str, offset: int, data: bytes) -> None:
        super().write(name, offset, data)
        self._written = offset + len(data)

    def sync(self, name: str) -> None:
        super().sync(name)
        if self._end_synced_for != (name, self._allocated):
            self.sync_names()
            self._sync_end(_End(name, self.size(name), self._written))
            self._end_synced_for = name, self._allocated
        else:
            self._end.synced = self._written
            try:
                os.pwrite(self._end_fd, encode_metadata(self._end), 0)
            except OSError as error:  # A full copy-on-write file system refuses even this.
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise

    def truncate(self, name: str, size: int) -> None:
        """Cut off a torn write. Raises `LostEnd` if any of those bytes had been synced."""
        end = self._end
        if name == end.name and size < end.synced:
            raise LostEnd(
                f"the log is damaged: {self._directory / name} was synced up to byte {end.synced}, "
                f"but fails its checksum at byte {size}"
            )
        if tail := self.read(name, size, self.size(name) - size).rstrip(b"\0"):
            self._keep_torn(name, size, tail)
        if name == end.name:
            self._sync_end(_End(name, size, end.synced))
        super().truncate(name, size)
        self._end_synced_for = None

    def note_clean_stop(self) -> None:
        """No write may be in flight."""
        if self._end_synced_for:
            self._sync_end(self._end)

    def close(self) -> None:
        super().close()
        os.close(self._end_fd)

    def _sync_end(self, end: _End) -> None:
        write_metadata(self._end_path, end)
        self._end = end
        os.close(self._end_fd)  # If the file had been deleted, that write made a new one.
        self._end_fd = os.open(self._end_path, os.O_WRONLY)

    def _keep_torn(self, name: str, offset: int, tail: bytes) -> None:
        """Copy it to `torn/`. Failing is no error, since a full disk often causes a torn write."""
        folder = self._directory.with_name(TORN)
        dropped = (
            f"dropped {len(tail)} bytes from the end of {self._directory / name}, at byte "
            f"{offset}: they are not a whole frame, and are not known to have been synced"
        )
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            fd, kept = tempfile.mkstemp(prefix=f"{name}-{offset}-", dir=folder)
            with open(fd, "wb") as file:
                file.write(tail)
            for path in (Path(kept), folder, folder.parent):
                sync_path(path)
        except OSError as error:
            log.error("%s. They could not be kept: %s", dropped, error)
        else:
            log.warning("%s. They are kept in %s", dropped, Path(kept).relative_to(folder.parent))
