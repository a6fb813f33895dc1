"""Run a job under a `reaper`, and forward signals to it until its last process has ended."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self

import click

from kvstore.cli.jobs import reaper
from kvstore.cli.output import printable


class JobRunner:
    """In its `with` block, signals go to the job. Before there is one, they end the block."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._signals: list[int] | None = None  # Those to pass on, once there is a job.
        self.was_told_to_end = False

    def __enter__(self) -> Self:
        for number in reaper.FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                self._handlers[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        safe_s: Callable[[], float],
        grace_s: float,
    ) -> tuple[int, bool]:
        """Returns the command's exit code, as a shell would, and whether the job was stopped.

        That happens when `safe_s` runs out: the job gets TERM, and KILL after `grace_s`.
        """
        self._signals = []
        # Ctrl-Z would suspend only this process, which would cost the job its lock.
        self._handlers[signal.SIGTSTP] = signal.signal(signal.SIGTSTP, lambda *_: None)
        unrelated = reaper.groups_below()  # A shell that ran this with `exec` may have left some.
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", reaper.__file__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        reaper.adopt_orphans(
            True
        )  # The job's processes become our children if the reaper is killed.
        try:
            with process, ours:
                ours.send((list(command), dict(variables), reaper.now() + safe_s(), grace_s))
                answer = self._await_answer(ours, safe_s)
        except (EOFError, ConnectionError):
            while orphans := reaper.groups_below() - unrelated:
                reaper.signal_groups(orphans, signal.SIGKILL)
                time.sleep(reaper.POLL_S)
            click.echo("Error: the job was killed, because its reaper process died", err=True)
            return 128 + signal.SIGKILL, False
        finally:
            reaper.adopt_orphans(False)
        if isinstance(answer, OSError):
            return report_failed_start(command[0], answer), False
        return answer

    def _await_answer(
        self, link: Connection, safe_s: Callable[[], float]
    ) -> OSError | tuple[int, bool]:
        while not link.poll(reaper.POLL_S):
            signals, self._signals = self._signals, []
            with suppress(ConnectionError):  # The reaper has just answered and exited.
                link.send((reaper.now() + safe_s(), signals))
        answer: OSError | tuple[int, bool] = link.recv()
        return answer

    def _on_signal(self, number: int, _: object) -> None:
        self.was_told_to_end |= number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
        if self._signals is not None:
            self._signals.append(number)
        elif number != signal.SIGWINCH:
            raise SystemExit(128 + number)


def report_failed_start(program: str, error: OSError) -> int:
    """Returns the exit code that a shell would give."""
    click.echo(f"Error: cannot run {printable(program)}: {error.strerror}", err=True)
    return 127 if isinstance(error, FileNotFoundError) else 126
