"""Locust runs as a subprocess, because importing it patches sockets for the whole process."""

import json
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from random import seed

import pytest
from msgspec.structs import replace

from bench.load.checks import Violation, sealed
from bench.load.table import Table, zipfian
from kvstore.testing import LocalCluster
from tests.ports import reserve_ports

TRANSFER_USERS = ["Adaptive", "OneShot", "Optimistic", "Timestamp", "TwoPhase", "UpFront"]


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(1, direct=True) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def db(cluster):
    return cluster.client()


@contextmanager
def locust(cluster, *flags):
    port = str(reserve_ports())
    command = [sys.executable, "-m", "locust", "-f", "bench/locustfile.py", "--headless"]
    command += ["--host", cluster.url(1), "--master-bind-port", port, "--master-port", port]
    command += ["--only-summary", "--spawn-rate", "100", "--records", "20", *flags]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as process:
        watchdog = threading.Timer(120, process.terminate)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.terminate()


def wait_for(process, words):
    log = ""
    while words not in (line := process.stderr.readline()):
        assert line, log
        log += line


def test_every_user_runs_on_two_workers_and_leaves_only_the_report(cluster, db, tmp_path):
    db.put("load/mine", "kept")
    flags = ["--users", "15", "--operations", "20", "--processes", "2", "--accounts", "10"]
    flags += ["--html", tmp_path / "report.html", "--json-file", tmp_path / "stats"]
    with locust(cluster, *flags) as process:
        log = process.stderr.read()
        assert process.wait() == 0, log
    rows = json.loads((tmp_path / "stats.json").read_text())
    done = {}
    for row in rows:
        done.setdefault(row["name"], {})[row["method"]] = row["num_requests"]
    assert done == {
        "YcsbA": {"read": 10, "update": 10},
        "YcsbB": {"read": 19, "update": 1},
        "YcsbC": {"read": 20},
        "YcsbD": {"read": 19, "insert": 1},
        "YcsbE": {"scan": 19, "insert": 1},
        "YcsbF": {"read": 10, "modify": 10},
        **{user: {"transfer": 19, "audit": 1} for user in TRANSFER_USERS},
        "Sessions": {"get": 10, "put": 10, "clear": 1},
        "Locks": {"hold": 20},
        "Queues": {"enqueue": 10, "work": 10},
        "Final": {"audit": 1},
    }
    assert "YcsbE" in (tmp_path / "report.html").read_text()
    assert [entry.key for entry in db.list("load/")] == ["load/mine"]


def test_violations_that_only_a_worker_sees_fail_the_run(cluster, db):
    flags = ["--prefix", "value/", "--keys", "uniform", "--exit-code-on-error", "0"]
    flags += ["--processes", "1", "--users", "2", "--locks", "1"]
    with locust(cluster, *flags, "YcsbC", "Locks") as process:
        wait_for(process, "Sending spawn jobs")
        first, second = db.list("value/", reverse=True, limit=2)
        lock = first.key.partition("records/")[0] + "locks/0"
        with db.lock(lock):
            db.put(lock, 2**62)
        wait_for(process, "a fence did not rise")
        db.put(first.key, second.value)
        wait_for(process, "a value does not match its key")
        process.terminate()
        assert "The accounts add up" in process.stderr.read()
        assert process.wait() == 3
    assert db.count("value/") == 0


def test_a_wrong_balance_fails_the_final_audit(cluster, db):
    with locust(cluster, "--prefix", "balance/", "YcsbC") as process:
        wait_for(process, "All users spawned")
        db.add(next(db.list("balance/")).key, 1)
        process.terminate()
        assert "the total changed: {'got': 100001, 'had': 100000}" in process.stderr.read()
        assert process.wait() == 3


class Liar:
    def __init__(self, db, lie):
        self.put = db.put
        self.list = lambda **bounds: lie(list(db.list(**bounds)))


@pytest.mark.parametrize(
    ("rule", "lie"),
    [
        ("out of order", lambda found: found[::-1]),
        ("skipped a record", lambda found: found[:1] + found[2:]),
        ("skipped a record", lambda found: found[:-1]),
        ("passed its bounds", lambda found: [*found[:2], replace(found[2], key="z")]),
        ("went back", lambda found: [replace(it, revision=it.revision - 1) for it in found]),
        ("two values", lambda found: [replace(it, value=sealed(it.key, 32)) for it in found]),
    ],
)
def test_a_scan_that_lies_is_a_violation(db, rule, lie):
    table = Table(Liar(db, lie), "lies/", 3, 32, "uniform")
    for number in range(3):
        table.write(table.key(number))
    with pytest.raises(Violation, match=rule):
        table.scan(0, 3)


def test_zipfian_ranks_follow_the_law():
    seed(1)
    drawn = Counter(zipfian(10) for _ in range(20_000))
    weights = [rank**-0.99 for rank in range(1, 11)]
    expected = {rank: 20_000 * weight / sum(weights) for rank, weight in enumerate(weights)}
    assert drawn == pytest.approx(expected, rel=0.1)
