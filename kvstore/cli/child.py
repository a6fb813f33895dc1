"""Run a command that can be stopped with all its children, and stand in for it meanwhile.

It gets a session of its own, so that one signal reaches its whole process group, and so that it can
still read a terminal, which a mere background group cannot.
"""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import click

from kvstore.cli.output import printable

_LOOK_S = 0.02
_PASSED_ON = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
)


class Child:
    """In its `with` block, signals go to the command. Before there is one, they end the block."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._signals: list[int] | None = None  # Those to pass on, once there is a command.

    def __enter__(self) -> Self:
        for number in _PASSED_ON:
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
        must_stop: Callable[[float], bool],
        grace_s: float,
    ) -> int:
        """Returns its exit code, as a shell would. `must_stop` waits for up to some seconds."""
        self._signals = []
        # Ctrl-Z would suspend only this process, and leave the command running unwatched.
        self._handlers[signal.SIGTSTP] = signal.signal(signal.SIGTSTP, lambda *_: None)
        try:
            process = subprocess.Popen(
                command, env={**os.environ, **variables}, start_new_session=True
            )
        except OSError as error:
            click.echo(f"Error: cannot run {printable(command[0])}: {error.strerror}", err=True)
            return 127 if isinstance(error, FileNotFoundError) else 126
        while process.poll() is None:
            while self._signals:
                _signal_group(process, self._signals.pop(0))
            if must_stop(_LOOK_S):
                _stop(process, grace_s)
        return process.returncode if process.returncode >= 0 else 128 - process.returncode

    def _on_signal(self, number: int, _: object) -> None:
        if self._signals is None:
            raise SystemExit(128 + number)
        self._signals.append(number)


def _stop(process: subprocess.Popen[bytes], grace_s: float) -> None:
    deadline = time.monotonic() + grace_s
    _signal_group(process, signal.SIGTERM)
    while process.poll() is None or _signal_group(process, 0):
        if time.monotonic() >= deadline:
            _signal_group(process, signal.SIGKILL)
            break
        time.sleep(_LOOK_S)
    process.wait()


def _signal_group(process: subprocess.Popen[bytes], number: int) -> bool:
    """Returns whether there was anyone to signal."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
        return True
    return False
