"""The `kvstore` program, which `python -m kvstore` runs too.

Most commands are brief, and Python would spend a sixth of their time on memory: on looking for
garbage among the imports, and at the exit on freeing objects one by one. Both are skipped here.

Exit code 1 means "no such key". Python and click also give it for an interrupt and for any
uncaught exception, so those get codes of their own here.
"""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # The same, without the enums that would slow every start.

_ALLOCATIONS_PER_COLLECTION = 100_000  # More than the imports of an everyday command make.
_CLEAN_UP_S = 2  # For this long after a signal, another does not cut the clean-up short.
_IO_FAILED, _BUG = 9, 70


class _Signals:
    """A signal ends the command as an exception would, so that it cleans up after itself."""

    def __init__(self) -> None:
        self.exit_code: int | None = None
        self.is_finished = False
        self._clean_up_by = 0.0

    def catch(self) -> None:
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):  # No system has all four.
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._on_signal)
        sys.unraisablehook = self._on_unraisable

    def _on_signal(self, number: int, _: object) -> None:
        if not self.exit_code:
            self.exit_code, self._clean_up_by = 128 + number, monotonic() + _CLEAN_UP_S
        elif monotonic() < self._clean_up_by:
            return
        if self.is_finished:
            os._exit(self.exit_code)
        raise SystemExit(self.exit_code)

    def _on_unraisable(self, unraisable: Any) -> None:
        """Python drops an exception that is raised in a finaliser, and would carry on."""
        if self.exit_code and unraisable.exc_type is SystemExit:
            os._exit(self.exit_code)
        sys.__unraisablehook__(unraisable)


def run() -> None:
    signals = _Signals()
    status: int | None = None

    @atexit.register  # The first to be registered runs last, once threads have ended too.
    def exit_at_once() -> None:
        if status is not None:
            os._exit(status)

    if sys.argv[1:2] != ["serve"]:  # A node has its own rules for signals.
        signals.catch()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    try:
        _repair_streams()
        status = _run_command()
        if not signals.exit_code:  # After a signal, a reader that has stalled is not waited for.
            sys.stdout.flush()
        signals.is_finished = True
    except BaseException as error:
        signals.is_finished = True
        status = signals.exit_code or _report(error, status)
    with suppress(OSError):
        sys.stderr.flush()
    sys.exit(status)


def _run_command() -> int:
    from kvstore.cli import main

    try:
        main(prog_name="kvstore", windows_expand_args=False)  # A key may have a `*` in it.
    except SystemExit as ending:
        if not isinstance(ending.code, int | None):
            raise
        return ending.code or 0
    return 0


def _report(error: BaseException, status: int | None) -> int:
    """Returns the exit code. `status` is the command's own, if it has finished."""
    if isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT
    if isinstance(error, BrokenPipeError):  # Its reader has had enough, which needs no message.
        return status or _IO_FAILED
    with suppress(OSError):
        if isinstance(error, OSError):
            subject = error.filename or "input or output failed"
            print(f"Error: {subject}: {error.strerror or error}", file=sys.stderr)
        else:
            sys.excepthook(type(error), error, error.__traceback__)
    return status or (_IO_FAILED if isinstance(error, OSError) else _BUG)


def _repair_streams() -> None:
    """Make the use of a closed stream fail as any other I/O does, and no write stop half way."""
    if sys.stdin is None:
        sys.stdin = os.fdopen(os.open(os.devnull, os.O_WRONLY), "r")
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    elif isinstance(raw := sys.stdout.buffer, io.FileIO):  # With PYTHONUNBUFFERED.
        sys.stdout = io.TextIOWrapper(
            io.BufferedWriter(raw), sys.stdout.encoding, sys.stdout.errors, line_buffering=True
        )
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")


if __name__ == "__main__":
    run()
