"""The child process that writes LMDB, and the node's handle on it.

A thread will not do: each LMDB call gives up the GIL, and beside a busy event loop it waits
milliseconds to get it back. The child also checks the file before the node opens it, so damage
that would crash LMDB is reported instead: by the file's checksum, or else row by row.

The child reads frames from a pipe: chunks of rows, then an empty frame to commit; or a request to
check a slice of the file. It answers at start-up and after each commit or check. It holds the
directory's lock, and ends when its pipe closes.
"""

import errno
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import IO

import lmdb
import lmdb.verify
import msgspec

from kvstore.storage.database import Database, Totals, Update
from kvstore.storage.disk_space import is_full
from kvstore.storage.errors import Damaged, Full, StorageError, Suspect
from kvstore.storage.file_checksum import FileChecksum
from kvstore.storage.files import sync_path
from kvstore.storage.tables import Changes, Rows

_CHUNK_ROWS = 4096
_COMMIT, _SCRUB, _SCRUB_FROM_START = b"", b"s", b"S"  # No chunk is as short.
_ERRORS = {kind.__name__: kind for kind in (StorageError, Damaged, Suspect, Full)}


class _Answer(msgspec.Struct):
    totals: Totals = {}
    pass_ended: bool = False
    error: str = ""
    kind: str = ""


class Writer:
    """Every method but `alive` blocks, so call them on a thread, one at a time."""

    def __init__(self, directory: Path, lock_fd: int) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(directory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[lock_fd],
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        try:
            self._read_answer()
        except StorageError:
            self.close()
            raise

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def flush(self, changes: Changes, on_progress: Callable[[], None] = lambda: None) -> None:
        for table, rows in changes.items():
            items = iter(rows.items())
            while chunk := dict(islice(items, _CHUNK_ROWS)):
                self.send(encode_chunk(table, chunk))
                on_progress()
        self.commit()

    def send(self, chunk: bytes) -> None:
        try:
            _write_frame(self._requests, chunk)
        except BrokenPipeError:
            self._read_answer()  # Raises the error with which the child ended.

    def commit(self) -> Totals:
        """After `Full`, nothing that was sent is kept, and it may all be sent again."""
        self.send(_COMMIT)
        return self._read_answer().totals

    def scrub(self, *, restart: bool = False) -> bool:
        """Check a slice of the file against its checksum. Returns whether that ended a pass."""
        self.send(_SCRUB_FROM_START if restart else _SCRUB)
        return self._read_answer().pass_ended

    def close(self) -> None:
        self._process.communicate()

    def _read_answer(self) -> _Answer:
        if (frame := _read_frame(self._answers)) is None:
            code = self._process.wait()
            if -code in (signal.SIGBUS, signal.SIGSEGV, signal.SIGABRT):
                raise Damaged(f"the state is damaged: LMDB crashed on it with signal {-code}")
            raise StorageError(f"the process that writes the state ended with status {code}")
        answer = msgspec.msgpack.decode(frame, type=_Answer)
        if answer.error:
            raise _ERRORS[answer.kind](answer.error)
        return answer


def encode_chunk(table: str, rows: Rows) -> bytes:
    return msgspec.msgpack.encode((table, rows))


decode_chunk = msgspec.msgpack.Decoder(tuple[str, Rows]).decode


def _write_frame(pipe: IO[bytes], body: bytes) -> None:
    pipe.write(len(body).to_bytes(4))
    pipe.write(body)
    pipe.flush()


def _read_frame(pipe: IO[bytes]) -> bytes | None:
    length = int.from_bytes(header := pipe.read(4))
    body = pipe.read(length)
    return body if len(header) == 4 and len(body) == length else None


def _answer(answer: _Answer) -> None:
    _write_frame(sys.stdout.buffer, msgspec.msgpack.encode(answer))


def store_checksum(directory: Path) -> None:
    """Checksum a state that no process has open, so that the next start needs no audit."""
    for path in (directory / "data.mdb", directory):
        sync_path(path)
    with closing(FileChecksum(directory)) as checksum:
        checksum.store()


def _verify_structure(directory: Path) -> None:
    try:
        problems = lmdb.verify.verify(str(directory))  # type: ignore[no-untyped-call]
    except Exception as error:  # It parses damaged bytes, and can trip on them in any way.
        problems = [str(error)]
    if problems:
        raise Damaged(f"the state is damaged: {problems[0]}")


def _open(directory: Path) -> tuple[Database, FileChecksum]:
    """Open or create the database. It is audited unless its checksum matches."""
    file = directory / "data.mdb"
    checksum = FileChecksum(directory) if file.exists() and file.stat().st_size else None
    matches = checksum is not None and checksum.matches()
    if checksum and not matches:
        _verify_structure(directory)
    database = Database(directory, writable=True)
    if not matches:
        with closing(database.snapshot()) as snapshot:
            snapshot.audit()
    for path in (file, directory, directory / ".."):
        sync_path(path)
    checksum = checksum or FileChecksum(directory)
    checksum.store()
    return database, checksum


def _commit(
    database: Database, checksum: FileChecksum, frame: bytes | None, directory: Path
) -> None:
    """Write `frame` and the chunks that follow it on the pipe, as one transaction."""
    checksum.before_commit()
    update: Update | None = None
    try:
        update = database.begin()
        while frame:
            update.write(*decode_chunk(frame))
            frame = _read_frame(sys.stdin.buffer)
        if frame is None:  # The node has gone, without asking for the commit.
            return
        totals = update.commit()
    except lmdb.Error as error:
        if (failure := _failure_of(error, directory)).kind != Full.__name__:
            raise
        if update:
            update.abort()
        while frame:  # Skip the rest of this commit's chunks. The node will send them again.
            frame = _read_frame(sys.stdin.buffer)
        _answer(failure)
    else:
        checksum.after_commit()
        _answer(_Answer(totals))


def _failure_of(error: Exception, directory: Path) -> _Answer:
    if isinstance(error, StorageError):
        return _Answer(error=str(error), kind=type(error).__name__)
    if isinstance(error, lmdb.CorruptedError | lmdb.InvalidError | lmdb.PageNotFoundError):
        return _Answer(error=f"the state is damaged: {error}", kind=Damaged.__name__)
    # LMDB reports a write that found space for only a part as an I/O error.
    cut_short = os.strerror(errno.EIO) in str(error) and is_full(directory)
    kind = Full if isinstance(error, lmdb.DiskError) or cut_short else StorageError
    return _Answer(error=f"cannot write the state: {error}", kind=kind.__name__)


def _serve(directory: Path) -> None:
    database, checksum = _open(directory)
    _answer(_Answer())
    while (frame := _read_frame(sys.stdin.buffer)) is not None:
        if frame == _SCRUB_FROM_START:
            checksum.restart_scrub()
        if frame in (_SCRUB, _SCRUB_FROM_START):
            _answer(_Answer(pass_ended=checksum.scrub()))
        else:
            _commit(database, checksum, frame, directory)


def _main() -> int:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # The node decides when to stop, and closes the pipe.
    directory = Path()  # Relative, because `incoming/` is renamed while this process is in it.
    with suppress(BrokenPipeError):
        try:
            Path(sys.argv[1]).mkdir(mode=0o700, exist_ok=True)
            os.chdir(sys.argv[1])
            _serve(directory)
        except (StorageError, lmdb.Error, OSError, msgspec.DecodeError) as error:
            _answer(_failure_of(error, directory))
            return 1
    return 0


if __name__ == "__main__":
    os._exit(_main())  # Nothing is left to flush, and the pipe may be gone.
