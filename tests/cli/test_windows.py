"""The clients and the data commands need nothing that Windows lacks.

This hides those modules and functions. `make windows` checks that every dependency has a wheel.
"""

import subprocess
import sys

from tests.client.harness import PATIENCE_S

PROGRAM = """
import asyncio, os, select, signal, sys, time, _signal

sys.modules.update(dict.fromkeys("fcntl grp pwd pty resource termios tty uvloop".split()))
for module, names in [
    (os, "fdatasync fork getuid killpg pread pwrite uname"),
    (select, "poll"),
    (signal, "SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 pthread_sigmask"),
    (_signal, "SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 pthread_sigmask"),
    (time, "CLOCK_BOOTTIME clock_gettime"),
]:
    for name in names.split():
        delattr(module, name)

from click.testing import CliRunner
import kvstore, kvstore.__main__, kvstore.pytest_plugin
from kvstore.cli import main
from kvstore.client.transport import blocking_http

blocking_http._SOCKETS_ARE_FILES = False
kvstore.__main__._Signals().catch()
os.environ["KVSTORE_URL"] = url = sys.argv[1]
os.chdir(sys.argv[2])

async def use():
    async with kvstore.AsyncClient(url) as db, db.lock("l") as held:
        await db.put("k", 1, fence=held)

asyncio.run(use())
for line in [
    "--help", "get k", "put k 2", "add n", "list", "history k", "watch --initial --limit 1",
    "export dump", "import dump", "revert --prefix k --to 1 --yes", "delete n", "status",
    "session put s k v --session-token-file token", "member list", "backup backup",
]:
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == 0, (line, result.output)
for line in "serve", "dev", "lock l true", "restore backup --data d", "verify backup":
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == 2 and "needs Linux or macOS" in result.output, result.output
"""


def test_data_commands_work_and_server_commands_say_why_not(node, db, tmp_path):
    db.put("k", 0)
    command = [sys.executable, "-c", PROGRAM, node.url(1), tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert (done.returncode, done.stderr) == (0, "")
