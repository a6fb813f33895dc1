"""`kvstore lock`, as a real process."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from urllib.request import Request, urlopen

import psutil
import pytest

from tests.client.harness import PATIENCE_S, claims, eventually

KVSTORE = [sys.executable, "-m", "kvstore"]
STUBBORN_DAEMON = """(setsid sh -c 'trap "" TERM; echo $$; exec sleep 100' &); sleep 100 &"""


def worker_of(process):
    return psutil.Process(int(process.stdout.readline()))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def lock(node):
    def lock(script, *flags, name="job"):
        line = [*KVSTORE, "lock", "--url", node.url(1), *flags, name, "--"]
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
    process = lock(f"{STUBBORN_DAEMON} wait", "--ttl", "2")
    worker = worker_of(process)
    with urlopen(f"{node.url(1)}/v1/locks/job") as reply:
        lease = json.load(reply)["holders"][0]["lease"]
    urlopen(Request(f"{node.url(1)}/v1/leases/{lease}", method="DELETE")).close()
    _, complaint = process.communicate(timeout=PATIENCE_S)  # The child holds the pipes too.
    assert (process.returncode, "was lost" in complaint) == (8, True)
    assert not is_running(worker)


def test_the_lock_is_held_until_a_background_worker_ends(lock, node):
    process = lock("exec 3<&0; setsid sh -c 'echo $$; read line <&3' & echo $$; exit 5")
    pids = [int(process.stdout.readline()) for _ in range(2)]
    eventually(lambda: not all(map(psutil.pid_exists, pids)))
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    assert claims(node.url(1), "job")[0]
    process.communicate("\n", PATIENCE_S)
    assert (process.returncode, claims(node.url(1), "job")) == (5, ([], {}))


def test_after_a_signal_the_lock_is_held_until_the_worker_has_cleaned_up(lock, node):
    """The command dies at once. Its worker has left the group, and hears of it all by TERM."""
    worker = "sleep 100 & trap 'echo cleaning; read line <&3; exit' TERM; echo ready; wait"
    script = f'exec 3<&0; setsid sh -c "{worker}" & wait'
    numbers = signal.SIGTERM, signal.SIGINT, signal.SIGHUP
    processes = {number: lock(script, name=number.name) for number in numbers}
    for number, process in processes.items():
        assert process.stdout.readline() == "ready\n"
        process.send_signal(number)
    for number, process in processes.items():
        assert process.stdout.readline() == "cleaning\n"
        assert claims(node.url(1), number.name)[0]
        process.communicate("\n", PATIENCE_S)
        assert (process.returncode, claims(node.url(1), number.name)) == (128 + number, ([], {}))


@pytest.mark.parametrize(
    ("victim", "number"),
    [("holder", signal.SIGKILL), ("holder", signal.SIGSTOP), ("reaper", signal.SIGKILL)],
)
def test_the_job_is_gone_before_the_next_holder_even_if_its_own_dies(lock, db, victim, number):
    process = lock(f"{STUBBORN_DAEMON} wait", "--ttl", "2")
    worker = worker_of(process)
    [reaper] = psutil.Process(process.pid).children()
    os.kill(process.pid if victim == "holder" else reaper.pid, number)
    with db.lock("job", wait=PATIENCE_S):
        assert not is_running(worker)


def test_a_job_reads_the_terminal_and_hears_ctrl_c(node):
    keyboard, terminal = os.openpty()
    script = "trap 'exit 3' INT; test -t 0 && read line && echo got $line; read line"
    line = [*KVSTORE, "lock", "--url", node.url(1), "job", "--", "sh", "-c", script]
    line = ["setsid", "--ctty", *line]
    with subprocess.Popen(line, stdin=terminal, stdout=subprocess.PIPE) as process:
        os.write(keyboard, b"hello\n")
        assert process.stdout.readline() == b"got hello\n"
        os.write(keyboard, b"\x03")
        assert process.wait(PATIENCE_S) == 3
    os.close(keyboard), os.close(terminal)
