"""A node neither stalls nor dies of its host's limits, signals, standard error or network."""

import fcntl
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest

from kvstore.api.limits import MIB
from kvstore.storage.files import RealFiles
from tests.wire import PATIENCE_S, Http, eventually

KVSTORE = [sys.executable, "-m", "kvstore"]


def under(shell):
    return ["sh", "-c", f'{shell}; exec "$@"', "sh"]


def peer_address(cluster):
    host, port = cluster.status(1)["members"][0]["peer"].split(":")
    return host, int(port)


def test_a_node_runs_with_few_files_little_address_space_and_stray_signals(launch):
    cluster = launch(1, direct=True, prefix=under("ulimit -n 128; ulimit -v 2000000"))
    node, db, peer_port = Http(cluster.url(1)), cluster.client(), peer_address(cluster)
    db.put("first", "v")
    for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        os.killpg(cluster.pid(1), number)
    with ExitStack() as crowd:
        for address in [node.address, peer_port] * 150:
            crowd.enter_context(socket.create_connection(address))
        for n in range(20):  # That begins two more segments of the log.
            db.put(f"k{n}", bytes(MIB))
    assert db.get("first") == "v"
    assert cluster.is_running(1)


def test_too_low_a_limit_on_files_is_named(tmp_path):
    command = [*under("ulimit -n 64"), *KVSTORE, "serve", "--data", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 1 and "`ulimit -n` allows 64" in done.stderr


def test_a_long_log_keeps_one_file_open(tmp_path):
    files, before = RealFiles(tmp_path), len(os.listdir("/dev/fd"))
    for name in "abcdef":
        files.write(name, 0, name.encode())
        files.sync(name)
    assert [files.read(name, 0, 9) for name in "af"] == [b"a", b"f"]
    assert len(os.listdir("/dev/fd")) <= before + 1
    files.close()


def test_a_node_serves_and_stops_while_nobody_reads_its_log(launch, tmp_path):
    os.mkfifo(fifo := tmp_path / "log")
    with open(fifo, "r+b", buffering=0) as pipe:
        pipe.write(bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)))
        cluster = launch(1, prefix=under(f"exec 2>{fifo}"))
        assert Http(cluster.url(1)).put("k", "v").ok
        cluster.stop(1)
    assert cluster.exit_code(1) == 0


FLOOD = """
import logging, sys
from kvstore.server import logs, stderr
log = logs.start(1, as_json=False)
stderr.install()
for _ in range(3000):
    log.info("x" * 1000)
print("logged", flush=True)
sys.stdin.read()
"""


def test_lines_that_were_dropped_are_counted():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", FLOOD], text=True, **pipes) as process:
        assert process.stdout.readline() == "logged\n"
        kept = 0
        while (line := process.stderr.readline()).endswith("x\n"):
            kept += 1
    assert f"dropped {3000 - kept} lines" in line


def test_no_data_file_takes_the_number_of_a_closed_standard_stream(launch):
    cluster = launch(1, prefix=under("exec <&- >&- 2>&-"))
    assert Http(cluster.url(1)).put("k", "v").ok
    assert {os.readlink(f"/proc/{cluster.pid(1)}/fd/{fd}") for fd in range(3)} == {os.devnull}


def test_a_node_says_once_why_it_cannot_reach_a_peer(launch):
    cluster = launch(2, direct=True)
    before = len(cluster.log(2))
    cluster.kill(1)
    line = r"cannot reach node 1 at 127.0.0.1:\d+: Connection refused"
    eventually(lambda: re.search(line, cluster.log(2)[before:]))
    cluster.start(1)
    assert len(re.findall(line, cluster.log(2)[before:])) == 1


# In namespaces of its own, where the names have only IPv6 addresses. Every process ends with it.
IPV6_ONLY = """
ip link set lo up && mount --bind hosts /etc/hosts || exit 77
"$@" init secrets db1:7401 db2:7402
"$@" serve --settings secrets/node1/settings.env &
"$@" serve --settings secrets/node2/settings.env --listen 0.0.0.0:7402 --peer-listen 0.0.0.0:7502 &
export KVSTORE_CA=secrets/ca.pem KVSTORE_TOKEN=$(cat secrets/admin.token)
for _ in $(seq 20); do "$@" put k v --url https://db2:7402 && break; sleep 0.2; done
"$@" get k --url https://127.0.0.1:7401
"""


def test_hosts_whose_names_have_only_ipv6_addresses_found_a_cluster(tmp_path):
    (tmp_path / "hosts").write_text("::1 db1 db2\n")
    unshare, done = ["unshare", "-rnmp", "--kill-child"], None
    with suppress(FileNotFoundError):
        if subprocess.run([*unshare, "true"]).returncode == 0:
            command = [*unshare, "sh", "-c", IPV6_ONLY, "sh", *KVSTORE]
            environment = os.environ | {"PYTHONPATH": os.getcwd()}
            done = subprocess.run(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE)
    if done is None or done.returncode == 77:
        pytest.skip("this user cannot make namespaces")
    assert done.returncode == 0 and done.stdout.endswith(b"v")
