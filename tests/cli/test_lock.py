"""`kvstore lock`, as a real process."""

import json
import subprocess
import sys
from contextlib import ExitStack
from urllib.request import Request, urlopen

import pytest

from tests.client.harness import PATIENCE_S, claims, eventually

KVSTORE = [sys.executable, "-m", "kvstore"]


@pytest.fixture
def lock(node):
    def lock(script, *flags):
        line = [*KVSTORE, "lock", "--url", node.url(1), *flags, "job", "--"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([*line, "sh", "-c", script, "sh", *KVSTORE], text=True, **pipes)
        processes.enter_context(process)
        processes.callback(process.kill)
        return process

    with ExitStack() as processes:
        yield lock


def test_the_command_writes_under_the_fence_and_its_exit_code_is_passed_on(lock, node, db, kv):
    process = lock('"$@" put fence $KVSTORE_FENCE; exit 42')
    assert process.wait(PATIENCE_S) == 42
    assert claims(node.url(1), "job") == ([], {})
    kv("put", "late", "1", "--lock", "job", "--fence", db.get("fence"), exits=3)


def test_a_signal_reaches_the_command(lock):
    process = lock("trap 'exit 9' TERM; echo ready; read line")
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    assert process.wait(PATIENCE_S) == 9


def test_a_waiter_gives_up_or_is_ended_without_running_anything(lock, node, db, kv):
    with db.lock("job"):
        assert "held by someone else" in kv("lock", "--wait", "0", "job", "true", exits=7)
        process = lock("echo ran", "--ttl", "10m")
        eventually(lambda: claims(node.url(1), "job")[1])
        process.terminate()
        assert (process.wait(PATIENCE_S), process.stdout.read()) == (143, "")
        assert claims(node.url(1), "job")[1] == {}


def test_a_missing_command_frees_the_lock(kv, node, tmp_path):
    assert "cannot run" in kv("lock", "job", str(tmp_path / "missing"), exits=127)
    assert claims(node.url(1), "job") == ([], {})


def test_a_loss_stops_even_children_that_ignore_sigterm(lock, node):
    process = lock("(trap '' TERM; echo ready; sleep 100) & wait", "--ttl", "2")
    assert process.stdout.readline() == "ready\n"
    with urlopen(f"{node.url(1)}/v1/locks/job") as reply:
        lease = json.load(reply)["holders"][0]["lease"]
    urlopen(Request(f"{node.url(1)}/v1/leases/{lease}", method="DELETE")).close()
    _, complaint = process.communicate(timeout=PATIENCE_S)  # The child holds the pipes too.
    assert (process.returncode, "was lost" in complaint) == (8, True)
