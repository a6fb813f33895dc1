"""Run a command as a person would: on a terminal."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

from tests.client.harness import PATIENCE_S

KVSTORE = [sys.executable, "-m", "kvstore"]


def on_terminal(url, *arguments, typed=""):
    """Returns the exit code, and all that the terminal showed."""
    ours, theirs = pty.openpty()
    os.write(ours, typed.encode())
    streams, shown = dict.fromkeys(("stdin", "stdout", "stderr"), theirs), b""
    variables = os.environ | {"COLUMNS": "200"}
    with subprocess.Popen([*KVSTORE, "--url", url, *arguments], env=variables, **streams) as it:
        os.close(theirs)
        with suppress(OSError):  # Linux says that the other end has closed with an error.
            while chunk := os.read(ours, 65536):
                shown += chunk
        os.close(ours)
        return it.wait(PATIENCE_S), shown.decode()
