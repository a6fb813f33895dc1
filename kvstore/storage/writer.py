"""The child process that writes LMDB, and the node's handle on it.

A thread will not do: each LMDB call gives up the GIL, and beside a busy event loop it waits
milliseconds to get it back. The child also checks the file before the node opens it, so damage
that would crash LMDB is reported instead: by the file's checksum, or else row by row.

The child reads frames from a pipe: chunks of rows, then an empty frame to commit; or a request to
check a slice of the file, to measure it, or to copy a slice of another into it. It answers at
start-up and after each commit or request. It holds the directory's lock, and ends when its pipe
closes.
"""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import time
import traceback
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
from kvstore.storage.errors import Damaged, Full, MapFull, StorageError, Suspect
from kvstore.storage.file_checksum import FileChecksum
from kvstore.storage.files import sync_path
from kvstore.storage.packing import Packer
from kvstore.storage.tables import Changes, Rows

_CHUNK_ROWS = 4096
_PIPE_BYTES = 1 << 20
# No chunk starts as these do. `_PACK` is followed by the path of the state to copy.
_COMMIT, _SCRUB, _SCRUB_FROM_START, _MEASURE, _PACK = b"", b"s", b"S", b"m", b"p"
_QUICK, _ROWS_ONLY = "--quick", "--rows-only"
_RECENT_S = 6  # A few flushes.
_ERRORS = {kind.__name__: kind for kind in (StorageError, Damaged, Suspect, Full, MapFull)}


class NoWriter(StorageError):
    """The child could not be started. That may be tried again."""


class Usage(msgspec.Struct, frozen=True):
    file_bytes: int = 0
    live_bytes: int = 0  # About what the rows would take in full pages.
    commit_bytes: int = 0  # The most that a recent commit wrote.


class _Answer(msgspec.Struct):
    totals: Totals = {}
    is_done: bool = False  # With the file's check, or with the copy.
    usage: Usage = Usage()
    error: str = ""
    kind: str = ""


class Writer:
    """Every method but `alive` blocks, so call them on a thread, one at a time."""

    def __init__(
        self, directory: Path, lock_fd: int, *, quick: bool = False, rows_only: bool = False
    ) -> None:
        """With `quick`, a large file may be left for the caller to scrub: see `was_checked`.

        With `rows_only`, an audit does not walk the file's pages first.
        """
        flags = [*[_QUICK] * quick, *[_ROWS_ONLY] * rows_only]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(directory), *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[lock_fd],
            )
        except OSError as error:  # The host is short of processes, files or memory.
            raise NoWriter(f"cannot start a process to write the state: {error}") from None
        self._uncommitted: list[bytes] = []
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        with suppress(AttributeError, OSError):  # Only Linux can. It saves many context switches.
            fcntl.fcntl(self._requests, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        try:
            self.was_checked = self._read_answer().is_done
        except StorageError:
            self.close()
            raise

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def flush(self, changes: Changes, on_progress: Callable[[], None] = lambda: None) -> None:
        while True:
            for table, rows in changes.items():
                items = iter(rows.items())
                while chunk := dict(islice(items, _CHUNK_ROWS)):
                    self._send(encode_chunk(table, chunk))
                    on_progress()
            with suppress(MapFull):
                self._ask(_COMMIT)
                return

    def send(self, chunk: bytes) -> None:
        """Add a chunk to the next `commit`. It stays in memory until then."""
        self._uncommitted.append(chunk)
        self._send(chunk)

    def commit(self) -> Totals:
        """After `Full`, nothing that was sent is kept, and it may all be sent again."""
        chunks, self._uncommitted = self._uncommitted, []
        while True:
            with suppress(MapFull):
                return self._ask(_COMMIT).totals
            for chunk in chunks:
                self._send(chunk)

    def scrub(self, *, restart: bool = False) -> bool:
        """Check a slice of the file against its checksum. Returns whether that ended a pass."""
        return self._ask(_SCRUB_FROM_START if restart else _SCRUB).is_done

    def usage(self) -> Usage:
        return self._ask(_MEASURE).usage

    def pack(self, source: Path) -> bool:
        """Copy a slice of another state into this one, which began empty. See `packing`.

        Returns whether the two are now equal. Every later commit to the source must come here too.
        """
        return self._ask(_PACK + os.fsencode(source.absolute())).is_done

    def close(self) -> None:
        self._process.communicate()

    def _ask(self, request: bytes) -> _Answer:
        self._send(request)
        return self._read_answer()

    def _send(self, frame: bytes) -> None:
        try:
            _write_frame(self._requests, frame)
        except BrokenPipeError:
            self._read_answer()  # Raises the error with which the child ended.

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


def _open(directory: Path, quick: bool, rows_only: bool = False) -> tuple[Database, FileChecksum]:
    """Open or create the database. It is audited unless its checksum matches."""
    file = directory / "data.mdb"
    checksum = FileChecksum(directory) if file.exists() and file.stat().st_size else None
    matches = checksum is not None and checksum.matches(quick=quick)
    if checksum and not (matches or rows_only):
        _verify_structure(directory)
    database = Database(directory, writable=True)
    # Opening makes any table that seems to be missing. `store` then sums the pages afresh, which
    # would hide the damage that a quick start has not looked for.
    if not (checksum and matches and (checksum.is_checked or checksum.is_current())):
        with closing(database.snapshot()) as snapshot:
            snapshot.audit()
    for path in (file, directory, directory / ".."):
        sync_path(path)
    checksum = checksum or FileChecksum(directory)
    checksum.store()
    return database, checksum


class _Child:
    def __init__(self, directory: Path, flags: list[str]) -> None:
        self._directory = directory
        self._database, self._checksum = _open(directory, _QUICK in flags, _ROWS_ONLY in flags)
        self._packer: Packer | None = None
        self._live_bytes: int | None = None  # Until the next commit.
        self._commits: list[tuple[float, int]] = []  # When each recent one was, and its bytes.

    def serve(self) -> None:
        _answer(_Answer(is_done=self._checksum.is_checked))
        while (frame := _read_frame(sys.stdin.buffer)) is not None:
            if frame == _SCRUB_FROM_START:
                self._checksum.restart_scrub()
            if frame in (_SCRUB, _SCRUB_FROM_START):
                _answer(_Answer(is_done=self._checksum.scrub()))
            elif frame == _MEASURE:
                _answer(_Answer(usage=self._usage()))
            elif frame.startswith(_PACK):
                _answer(_Answer(is_done=self._pack(Path(os.fsdecode(frame[1:])))))
            else:
                self._commit(frame)

    def _commit(self, frame: bytes | None) -> None:
        """Write `frame` and the chunks that follow it on the pipe, as one transaction."""
        self._checksum.before_commit()
        update: Update | None = None
        try:
            update = self._database.begin()
            while frame:
                table, rows = decode_chunk(frame)
                if self._packer:
                    rows = self._packer.already_copied(table, rows)
                update.write(table, rows)
                frame = _read_frame(sys.stdin.buffer)
            if frame is None:  # The node has gone, without asking for the commit.
                return
            totals = update.commit()
        except lmdb.Error as error:
            failure = _failure_of(error, self._directory)
            if failure.kind not in (Full.__name__, MapFull.__name__):
                raise
            if update:
                update.abort()
            if failure.kind == MapFull.__name__:
                self._database.grow_map()
            while frame:  # Skip the rest of this commit's chunks. The node will send them again.
                frame = _read_frame(sys.stdin.buffer)
            _answer(failure)
        else:
            self._commits = [*self._recent(), (time.monotonic(), self._checksum.after_commit())]
            self._live_bytes = None
            _answer(_Answer(totals))

    def _pack(self, source: Path) -> bool:
        self._packer = self._packer or Packer(source)
        self._checksum.before_commit()
        is_done = self._packer.copy_slice(self._database.begin())
        self._checksum.after_commit()
        self._live_bytes = None
        return is_done

    def _usage(self) -> Usage:
        self._live_bytes = self._live_bytes or self._checksum.live_bytes()
        commit_bytes = max((size for _, size in self._recent()), default=0)
        return Usage((self._directory / "data.mdb").stat().st_size, self._live_bytes, commit_bytes)

    def _recent(self) -> list[tuple[float, int]]:
        return [commit for commit in self._commits if commit[0] > time.monotonic() - _RECENT_S]


def _failure_of(error: Exception, directory: Path) -> _Answer:
    if isinstance(error, StorageError):
        return _Answer(error=str(error), kind=type(error).__name__)
    if isinstance(error, lmdb.CorruptedError | lmdb.InvalidError | lmdb.PageNotFoundError):
        return _Answer(error=f"the state is damaged: {error}", kind=Damaged.__name__)
    if isinstance(error, lmdb.MapFullError):
        return _Answer(error=f"cannot write the state: {error}", kind=MapFull.__name__)
    if not isinstance(error, lmdb.Error | OSError | msgspec.DecodeError):
        place = "".join(traceback.format_tb(error.__traceback__))  # Its text may quote a value.
        text = f"{type(error).__name__} in the process that writes the state:\n{place}"
        return _Answer(error=text, kind=StorageError.__name__)
    # LMDB reports a write that found space for only a part as an I/O error.
    cut_short = os.strerror(errno.EIO) in str(error) and is_full(directory)
    kind = Full if isinstance(error, lmdb.DiskError) or cut_short else StorageError
    return _Answer(error=f"cannot write the state: {error}", kind=kind.__name__)


def _main() -> int:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # The node decides when to stop, and closes the pipe.
    directory = Path()  # Relative, because `incoming/` is renamed while this process is in it.
    with suppress(BrokenPipeError):
        try:
            Path(sys.argv[1]).mkdir(mode=0o700, exist_ok=True)
            os.chdir(sys.argv[1])
            _Child(directory, sys.argv[2:]).serve()
        except Exception as error:  # The node logs it, because standard error may block.
            _answer(_failure_of(error, directory))
            return 1
    return 0


if __name__ == "__main__":
    os._exit(_main())  # Nothing is left to flush, and the pipe may be gone.
