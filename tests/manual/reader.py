"""Run a page's blocks as a reader would: in one folder, at one terminal and one Python prompt."""

import doctest
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
import time
from contextlib import ExitStack, chdir, suppress
from pathlib import Path
from unittest.mock import patch

from kvstore import Client
from tests.client.harness import PATIENCE_S

_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*\n(?:>(?: .*)?\n)*)((?:(?!\$ ).*\n)*)", re.MULTILINE)
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\]8;.*?\x1b\\|\r")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z(-\d+)?")
_SERIAL = re.compile(r"""\b((?:revision|created|fence|lease|id|pid)["']?[:= ] ?"?)\d+\b""")
_OTHER_HOST = re.compile(r"\w+://(?!127\.0\.0\.1\b)[\w\[]\S*")


class _Checker(doctest.OutputChecker):
    """Spacing, times and serial numbers such as revisions may differ, and `...` is any text."""

    def check_output(self, want, got, optionflags=0):
        want, got = (_SERIAL.sub(r"\1N", _TIME.sub("TIME", it)) for it in (want, got))
        return super().check_output(want, got, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)


class Reader(ExitStack):
    """`addresses` maps those that the page uses to the real ones.

    The shell and Python share their variables. What a background block prints until it is ready is
    in the file `background.log`. All that the page starts is stopped when the `with` block ends.
    """

    def __init__(self, page, folder, addresses, variables):
        super().__init__()
        self._page = page
        self._addresses = addresses
        self._state_file = folder / ".variables"
        self._names = {"__name__": "__main__"}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.enter_context(patch.dict(os.environ, variables, PATH=path, no_proxy="*"))
        self.enter_context(chdir(folder))
        self.callback(self._close_clients)

    def run(self, block):
        place = f"{self._page.name}:{block.line}"
        code = block.code
        if self._addresses:
            shown = "|".join(rf"(?<!\d){re.escape(it)}(?!\d)" for it in self._addresses)
            code = re.sub(shown, lambda found: self._addresses[found[0]], code)
        assert not _OTHER_HOST.search(code), f"{place}: it needs another host, so mark it"
        if block.mark == "file":
            Path(block.argument).write_text(code)
        elif block.mark == "background until":
            _, printed = self._shell(code, place, until=block.argument)
            assert block.argument in printed, f"{place}: it ended with\n{printed}"
            Path("background.log").write_text(printed)
        elif block.language == "sh":
            status, printed = self._shell(code, place)
            assert status == 0, f"{place}: it exited with {status} after\n{printed}"
        elif block.language == "console":
            self._console(code, place)
        elif block.language == "python":
            exec(compile("\n" * block.line + code, self._page.name, "exec"), self._names)
        else:
            self._prompt(code, block.line)

    def _console(self, code, place):
        assert code.startswith("$ "), f"{place}: a console block begins with a command"
        for command, shown in _COMMAND.findall(code):
            status, printed = self._shell(re.sub(r"(?m)^> ?", "", command), place)
            report = f"{place}: $ {command}exited with {status} after\n{printed}"
            assert _Checker().check_output(shown, printed), report
            assert status == 0 or shown.strip(". \n"), report  # A failure must be shown.

    def _prompt(self, code, line):
        name, report = self._page.name, []
        test = doctest.DocTestParser().get_doctest(code, {}, name, name, line)
        test.globs = self._names
        runner = doctest.DocTestRunner(_Checker(), verbose=False)
        failed, attempted = runner.run(test, out=report.append, clear_globs=False)
        assert attempted and not failed, "".join(report)

    def _shell(self, script, place, until=None):
        """Returns its exit status and its output, when it has ended or has printed `until`."""
        screen, terminal = pty.openpty()
        self.callback(os.close, screen)
        self.callback(os.close, terminal)
        termios.tcsetwinsize(terminal, (50, 120))
        save = "" if until else f"trap 'env -0 > {self._state_file}' EXIT\n"
        shell = subprocess.Popen(
            ["bash", "-aeo", "pipefail", "-c", save + script],
            stdin=subprocess.DEVNULL,
            stdout=terminal,
            stderr=terminal,
            start_new_session=True,
        )
        self.callback(_stop, shell)
        printed, deadline = b"", time.monotonic() + PATIENCE_S
        while not (until and until.encode() in printed):
            assert time.monotonic() < deadline, f"{place}: it still runs after\n{printed.decode()}"
            has_ended = shell.poll() is not None
            if select.select([screen], [], [], 0.005)[0]:
                printed += os.read(screen, 65536)
            elif has_ended:
                break
        if not until:
            self._keep_variables()
        return shell.returncode, _TERMINAL_CODES.sub("", printed.decode())

    def _keep_variables(self):
        variables = dict(it.split("=", 1) for it in self._state_file.read_text().split("\0")[:-1])
        os.environ.clear()
        os.environ.update(variables)
        os.chdir(variables["PWD"])

    def _close_clients(self):
        for value in self._names.values():
            if isinstance(value, Client):
                value.close()


def _stop(shell):
    with suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGTERM)
    shell.wait(PATIENCE_S)
