"""The child process that writes LMDB, and the node's handle on it.

A thread will not do: each LMDB call gives up the GIL, and beside a busy event loop it waits
milliseconds to get it back. The child also audits the file before the node opens it, so damage
that would crash LMDB is reported instead.

The child reads frames from a pipe: chunks of rows, then an empty frame to commit. It answers at
start-up and after each commit. It holds the directory's lock, and ends when its pipe closes.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import IO

import lmdb
import lmdb.verify
import msgspec
from xxhash import xxh3_128

from kvstore.storage.database import Database, Totals
from kvstore.storage.errors import Damaged, StorageError
from kvstore.storage.files import sync_path
from kvstore.storage.tables import Changes, Rows

_CHUNK_ROWS = 4096


class _Answer(msgspec.Struct):
    totals: Totals = {}
    error: str = ""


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
            self._read_answer()

    def commit(self) -> Totals:
        self.send(b"")
        return self._read_answer()

    def close(self) -> None:
        self._process.communicate()

    def _read_answer(self) -> Totals:
        if (frame := _read_frame(self._answers)) is None:
            code = self._process.wait()
            if -code in (signal.SIGBUS, signal.SIGSEGV, signal.SIGABRT):
                raise Damaged(f"the state is damaged: LMDB crashed on it with signal {-code}")
            raise StorageError(f"the process that writes the state ended with status {code}")
        answer = msgspec.msgpack.decode(frame, type=_Answer)
        if answer.error:
            raise (Damaged if self._process.wait() == _EXIT_DAMAGED else StorageError)(answer.error)
        return answer.totals


def encode_chunk(table: str, rows: Rows) -> bytes:
    return msgspec.msgpack.encode((table, rows))


decode_chunk = msgspec.msgpack.Decoder(tuple[str, Rows]).decode
_EXIT_DAMAGED = 3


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


def vouch_for(directory: Path) -> None:
    """Spare the next start its audit, if it finds the file just as it is now."""
    (directory / "VOUCHED").write_text(_fingerprint(directory))
    for path in (directory / "data.mdb", directory):
        sync_path(path)


def _take_voucher(directory: Path) -> bool:
    if not (voucher := directory / "VOUCHED").exists():
        return False
    holds = (directory / "data.mdb").exists() and voucher.read_bytes() == _fingerprint(
        directory
    ).encode()
    voucher.unlink()
    return holds


def _fingerprint(directory: Path) -> str:
    digest = xxh3_128()
    with (directory / "data.mdb").open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def _open(directory: Path) -> Database:
    file = directory / "data.mdb"
    vouched = _take_voucher(directory)
    if file.exists() and file.stat().st_size and not vouched:
        try:
            problems = lmdb.verify.verify(str(directory))  # type: ignore[no-untyped-call]
        except Exception as error:  # It parses damaged bytes, and can trip on them in any way.
            problems = [str(error)]
        if problems:
            raise Damaged(f"the state is damaged: {problems[0]}")
    database = Database(directory, writable=True)
    if not vouched:
        with closing(database.snapshot()) as snapshot:
            snapshot.audit()
    for path in (file, directory, directory.parent):
        sync_path(path)
    return database


def _serve(directory: Path) -> None:
    database = _open(directory)
    _answer(_Answer())
    update = None
    while (frame := _read_frame(sys.stdin.buffer)) is not None:
        update = update or database.begin()
        if frame:
            update.write(*decode_chunk(frame))
        else:
            _answer(_Answer(update.commit()))
            update = None


def _main() -> int:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # The node decides when to stop, and closes the pipe.
    try:
        _serve(Path(sys.argv[1]))
    except BrokenPipeError:
        pass
    except (Damaged, lmdb.CorruptedError, lmdb.InvalidError, lmdb.PageNotFoundError) as error:
        _answer(_Answer(error=str(error)))
        return _EXIT_DAMAGED
    except (lmdb.Error, OSError, msgspec.DecodeError) as error:
        _answer(_Answer(error=f"cannot write the state: {error}"))
        return 1
    return 0


if __name__ == "__main__":
    os._exit(_main())  # Nothing is left to flush, and the pipe may be gone.
