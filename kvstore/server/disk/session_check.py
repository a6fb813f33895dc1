"""Decide whether a repair may leave a node's sessions in place.

Every acknowledged write to the keys is on other nodes too, but a session write may be on this one
alone. Sessions hold no votes or promises, so undamaged ones can go on under the node's new disk id.
Their writes then reach the others, like those of any node that was down.
"""

from contextlib import closing
from pathlib import Path

from kvstore.sessions.apply_loop import Delivered, recover_after
from kvstore.sessions.state import saved_in
from kvstore.storage.database import Database
from kvstore.storage.directory import VolumeDirectory
from kvstore.storage.errors import Damaged, Suspect
from kvstore.storage.log_files import LogFiles
from kvstore.storage.wal import Wal
from kvstore.storage.writer import Writer


def sessions_are_sound(path: Path, lock_fd: int) -> bool:
    """Check every row and every frame. This process must not have their state open."""
    if not path.exists() or not (volume := VolumeDirectory(path)).has_state:
        return False
    # Without the file checksum the writer audits every row. One may have been damaged before the
    # checksum was taken.
    (volume.state / "SEAL").unlink(missing_ok=True)
    try:
        Writer(volume.state, lock_fd).close()
        with closing(Database(volume.state)) as database, closing(database.snapshot()) as snapshot:
            applied = saved_in(snapshot).index
        with closing(LogFiles(volume.log, 0)) as files:
            records = recover_after(Wal(files, 0, Delivered, Delivered), applied)
            return max((record.index for record in records), default=0) >= applied
    except (Damaged, Suspect):
        return False
