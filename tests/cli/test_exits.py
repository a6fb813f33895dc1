"""A command that is signalled, or whose streams fail, says so by its exit code and never by 1."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.client.harness import PATIENCE_S

KVSTORE = [sys.executable, "-m", "kvstore"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_command_quietly(number):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        url = f"http://127.0.0.1:{hung.getsockname()[1]}"
        with (
            subprocess.Popen(
                [*KVSTORE, "get", "k", "--url", url],
                stderr=subprocess.PIPE,
                preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
            ) as process,
            hung.accept()[0],
        ):
            process.send_signal(number)
            assert (process.wait(PATIENCE_S), process.stderr.read()) == (128 + number, b"")


def test_an_export_that_is_terminated_while_its_reader_stalls_still_ends(node, db):
    db.put("k", "v" * (1 << 20))
    with subprocess.Popen([*KVSTORE, "export", "--url", node.url(1)], stdout=subprocess.PIPE) as it:
        it.stdout.read(1)
        it.terminate()
        assert it.wait(PATIENCE_S) == 143


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("get k >/dev/full", 9),
        ("get k >&-", 9),
        ("export >/dev/full", 9),
        ("put k <&-", 9),
        ("get k --revision x 2>&-", 2),
        ("get missing 2>/dev/full", 1),
    ],
)
def test_a_stream_that_fails_has_its_own_exit_code_and_one_line(node, db, line, code):
    db.put("k", "v")
    environment = os.environ | {"KVSTORE_URL": node.url(1)}
    command = ["sh", "-c", f'"$@" {line}', "sh", *KVSTORE]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=PATIENCE_S)
    assert (done.returncode, done.stderr.count(b"\n")) == (code, int(code == 9))
