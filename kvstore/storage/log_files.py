"""A log's files, with a slip that says how far they reach.

The log alone cannot tell a lost end from a torn write. The slip names the newest segment and its
size. Segments are allocated whole, so it changes once a segment and not once a sync. After a clean
stop it also says where the last frame ends, so that rot in that frame is not taken for a tear.
"""

from pathlib import Path

from msgspec import Struct

from kvstore.storage.errors import Damaged
from kvstore.storage.files import RealFiles
from kvstore.storage.slips import read_slip, write_slip

END = "LOG_END"  # Beside the log's directory, so that it outlasts the loss of that.


class _End(Struct, array_like=True):
    name: str = ""
    size: int = 0  # The file is at least this long,
    synced: int = 0  # and its frames reach at least this far.


class LogFiles(RealFiles):
    def __init__(self, directory: Path, allocate_bytes: int) -> None:
        super().__init__(directory, allocate_bytes)
        self._slip = directory.with_name(END)
        self._end = end = read_slip(self._slip, _End) or _End()
        self._written = self._synced = 0
        self._noted: str | None = None  # The segment whose allocated size is on the slip.
        if not end.name:
            write_slip(self._slip, end)  # While there is room for it.
        elif (newest := max(self.names(), default="")) < end.name:
            raise Damaged(f"data is missing: the log segment {directory / end.name} is gone")
        elif newest == end.name and (directory / newest).stat().st_size < end.size:
            raise self._lost_end()

    def write(self, name: str, offset: int, data: bytes) -> None:
        super().write(name, offset, data)
        self._written = offset + len(data)

    def sync(self, name: str) -> None:
        super().sync(name)
        self._synced = self._written
        if name != self._noted:
            self.sync_names()
            self._note(_End(name, self.size(name), self._synced))
            self._noted = self._allocated

    def truncate(self, name: str, size: int) -> None:
        if name == self._end.name:
            if size < self._end.synced:
                raise self._lost_end()
            self._note(_End(name, size, self._end.synced))
        super().truncate(name, size)
        self._noted = None

    def delete(self, name: str) -> None:
        if name == self._end.name == max(self.names()):
            raise self._lost_end()
        super().delete(name)

    def note_clean_stop(self) -> None:
        """No write may be in flight."""
        if self._noted:
            # Not the allocated size: a release that keeps no slip may trim the zeros meanwhile.
            self._note(_End(self._noted, self._synced, self._synced))

    def _note(self, end: _End) -> None:
        write_slip(self._slip, end)
        self._end = end

    def _lost_end(self) -> Damaged:
        return Damaged(f"the log is damaged: {self._directory / self._end.name} has lost its end")
