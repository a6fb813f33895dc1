"""The process between `kvstore lock` or `exec` and its job. It ends only when the whole job has.

A job is a command and every process that descends from it. This process is their subreaper, so one
that is orphaned becomes its child, even after `setsid`, and it has no children only when the job is
over. It also outlives a `kvstore lock` that is killed or frozen, and then stops the job in time.

It runs as a script, and imports nothing of kvstore, so that it starts quickly.
Not provided: outside Linux there are no subreapers, so an orphan is lost if it left its group.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from math import inf
from multiprocessing.connection import Connection, wait

import psutil  # type: ignore[import-untyped]

POLL_S = 0.02
INTERRUPTS = signal.SIGHUP, signal.SIGINT, signal.SIGQUIT
FORWARDED = (*INTERRUPTS, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)

_PR_SET_CHILD_SUBREAPER = 36
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # The first runs during a suspend.
# A shell's background jobs ignore interrupts. So they get TERM, this long after one.
_INTERRUPT_GRACE_S = 3


def now() -> float:
    """On a clock that all processes share."""
    return time.clock_gettime(_CLOCK)


def adopt_orphans(adopt: bool) -> None:
    if sys.platform == "linux":
        arguments = map(ctypes.c_ulong, (adopt, 0, 0, 0))
        if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, *arguments):
            raise OSError(ctypes.get_errno(), "the system does not let it follow its processes")


def groups_below() -> set[int]:
    """The process groups of live descendants. A signal to a group cannot miss one that forks."""
    groups = set()
    for process in psutil.Process().children(recursive=True):
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                groups.add(os.getpgid(process.pid))
    return groups


def signal_groups(groups: set[int], number: int) -> bool:
    """Returns whether there was anyone to signal."""
    reached = False
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
            reached = True
    return reached


class _Job:
    def __init__(self, command: list[str], variables: dict[str, str]) -> None:
        adopt_orphans(True)
        # In a session of its own it can still read a terminal, which a background group cannot.
        self._command = subprocess.Popen(
            command, env=os.environ | variables, start_new_session=True
        )

    @property
    def code(self) -> int | None:
        """The command's exit code, as a shell gives it, once the command itself has ended."""
        code = self._command.returncode
        return code if code is None or code >= 0 else 128 - code

    def is_running(self) -> bool:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._command.pid and self.code is None:
                    self._command.returncode = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return sys.platform != "linux" and signal_groups({self._command.pid}, 0)
        return True

    def signal_command(self, number: int) -> None:
        if self.code is None:
            signal_groups({self._command.pid}, number)

    def signal_all(self, number: int) -> None:
        unadopted = set() if sys.platform == "linux" else {self._command.pid}
        signal_groups(groups_below() | unadopted, number)

    def stop(self, kill_at: float) -> None:
        self.signal_all(signal.SIGTERM)
        while self.is_running():
            if now() >= kill_at:
                self.signal_all(signal.SIGKILL)
            time.sleep(POLL_S)


def _follow(job: _Job, holder: Connection, safe_until: float, grace_s: float) -> bool:
    """Wait for the job's end, and return whether it was stopped because its time ran out.

    The holder keeps sending the time until which the job may run, and any signals to pass on.
    """
    terminate_at = inf
    while job.is_running():
        signals: list[int] = []
        try:
            wait([holder], POLL_S)
            while holder.poll():
                safe_until, more = holder.recv()
                signals += more
        except (EOFError, OSError):
            safe_until = min(safe_until, now())
        for number in signals:
            if number == signal.SIGTERM:
                job.signal_all(number)
            else:
                job.signal_command(number)
            if number in INTERRUPTS:
                terminate_at = min(terminate_at, now() + _INTERRUPT_GRACE_S)
        if now() >= safe_until:
            job.stop(kill_at=safe_until + grace_s)
            return True
        if job.code is not None and now() >= terminate_at:
            job.signal_all(signal.SIGTERM)
            terminate_at = inf
    return False


def _main(holder: Connection) -> None:
    """Answers with the exit code and whether the job was stopped, or with why it did not start."""
    # A service manager signals every process. Unlike SIG_IGN, a handler is not inherited.
    for number in FORWARDED:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, there are no exit codes.
    command, variables, safe_until, grace_s = holder.recv()
    try:
        job = _Job(command, variables)
    except OSError as error:
        holder.send(error)
    else:
        stopped = _follow(job, holder, safe_until, grace_s)
        holder.send((job.code, stopped))


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):  # The holder has died.
        _main(Connection(int(sys.argv[1])))
