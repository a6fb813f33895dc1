"""A standard error that never makes the node wait, whether its reader is slow, stuck or gone.

A thread does the writing. Text that does not fit in its queue is dropped and counted.
"""

import atexit
import io
import logging
import os
import select
import sys
import threading
from contextlib import suppress
from typing import NoReturn

log = logging.getLogger("kvstore")

_FD = 2
_QUEUE_BYTES_MAX = 1 << 20
_DRAIN_S = 1


class _QueuedStream(io.TextIOBase):
    def __init__(self) -> None:
        self._replaced = sys.stderr  # It may own the descriptor, and would close it when freed.
        self._queue = bytearray()  # Bytes stay here until they have been written.
        self._dropped_lines = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._write_for_ever, name="stderr", daemon=True).start()

    def write(self, text: str) -> int:
        data = str.encode(text, errors="backslashreplace")
        with self._changed:
            if len(self._queue) < _QUEUE_BYTES_MAX:
                self._queue += data
                self._changed.notify_all()
            else:
                self._dropped_lines += text.count("\n")
        return len(text)

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._queue, _DRAIN_S)

    def _write_for_ever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                # Whole lines, in a write that is atomic, because nodes may share a pipe.
                size = self._queue.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF
                piece = self._queue[:size]
            _write_or_drop(piece)
            with self._changed:
                del self._queue[: len(piece)]
                dropped = 0 if self._queue else self._dropped_lines
                self._dropped_lines -= dropped
                self._changed.notify_all()
            if dropped:
                log.warning("dropped %d lines of this log, because it was not read", dropped)


def _write_or_drop(piece: bytearray) -> None:
    with suppress(OSError):  # The reader has gone, or the log's disk is full.
        while piece:
            try:
                piece = piece[os.write(_FD, piece) :]
            except BlockingIOError:
                select.select([], [_FD], [])


def install() -> None:
    """Replace `sys.stderr`, so that warnings and tracebacks are queued like the log's lines."""
    # If a standard stream is closed, a data file would get its number, and then what is printed.
    while (fd := os.open(os.devnull, os.O_RDWR)) <= _FD:
        pass
    os.close(fd)
    for fd in range(_FD + 1):
        os.set_inheritable(fd, True)  # The same goes for the writer processes.
    sys.stderr = _QueuedStream()
    atexit.register(drain)


def drain() -> None:
    """Give what is queued a second to be written. Call this before the process is replaced."""
    if isinstance(sys.stderr, _QueuedStream):
        sys.stderr.drain()


def exit_at_once() -> NoReturn:
    """End the process as failed, with no clean-up but for the log's last lines."""
    drain()
    os._exit(1)
