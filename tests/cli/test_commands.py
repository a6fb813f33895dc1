"""`kvstore serve` and `kvstore dev`, as processes."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.ports import reserve_ports
from tests.wire import PATIENCE_S, Http, eventually

KVSTORE = [sys.executable, "-m", "kvstore"]


def refusal(data, *flags):
    port = reserve_ports()
    command = [*KVSTORE, "serve", "--data", data, "--listen", f"127.0.0.1:{port}"]
    command += ["--peer-listen", f"127.0.0.1:{port + 100}", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    return result.stderr


@contextmanager
def running(output, *arguments):
    with output.open("wb") as file:
        process = subprocess.Popen([*KVSTORE, *map(str, arguments)], stdout=file, stderr=file)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(PATIENCE_S)
    assert "Traceback" not in output.read_text()


def test_serve_refuses_to_listen_beyond_loopback(tmp_path):
    # No machine has this address, so even a broken check would open no port.
    assert "--insecure" in refusal(tmp_path / "data", "--listen", "192.0.2.1:7400")
    assert not (tmp_path / "data").exists()


def test_serve_refuses_a_directory_or_port_in_use_and_flags_that_do_not_fit(launch, tmp_path):
    cluster = launch(1)
    node, data = Http(cluster.url(1)), cluster.data(1)
    assert node.put("k", "v").ok
    assert "in use by another" in refusal(data)
    assert "cannot listen on" in refusal(tmp_path, "--listen", "{}:{}".format(*node.address))
    other = "--cluster", "00000000000000ab"
    assert "but --cluster is" in refusal(
        tmp_path / "2", "--id", "2", "--join", cluster.url(1), *other
    )
    assert f"--cluster {cluster.status(1)['cluster']}" in refusal(
        tmp_path / "2", "--id", "2", "--join", cluster.url(1)
    )
    cluster.stop(1)
    assert "but --cluster is" in refusal(data, *other)
    port = reserve_ports(2)
    peers = f"1=127.0.0.1:{port},2=127.0.0.1:{port + 1}"
    assert "node 1's, not 2's" in refusal(data, "--id", "2")
    assert "flags name nodes [1, 2]" in refusal(data, "--peers", peers)
    assert "lacks this one" in refusal(data, "--id", "3", "--peers", peers)
    cluster.start(1)
    assert node.get("k", timeout=PATIENCE_S).body == b"v"


def test_serve_with_no_peers_is_a_cluster_of_one(tmp_path):
    output, port = tmp_path / "output", reserve_ports()
    address = f"127.0.0.1:{port}"
    with running(output, "serve", "--data", tmp_path / "data", "--listen", address) as process:
        eventually(lambda: "serving" in output.read_text())
        assert Http(f"http://{address}").put("k", "v", timeout=60).ok == {"revision": 1}
        socket.create_connection(("127.0.0.1", port + 100)).close()  # Others could join it.
    assert process.returncode == 0


def test_dev_names_its_nodes_survives_a_kill_stops_cleanly_and_keeps_its_data(tmp_path):
    output, port = tmp_path / "output", reserve_ports(3)
    command = "dev", "--port", port, "--data", tmp_path / "data"

    def announced():
        eventually(lambda: "Ready" in output.read_text())
        found = re.findall(r"^node \d +(\S+) +pid (\d+)$", output.read_text(), re.MULTILINE)
        return [Http(url) for url, _ in found], [int(pid) for _, pid in found]

    with running(output, *command) as dev:
        nodes, pids = announced()
        assert [node.address[1] for node in nodes] == [port, port + 1, port + 2]
        assert nodes[2].put("before", "v", timeout=60).ok
        os.kill(pids[2], signal.SIGKILL)
        eventually(lambda: "node 3 has stopped; restarting it" in output.read_text())
        assert nodes[0].put("after", "v", timeout=60).ok
        eventually(lambda: dev.send_signal(signal.SIGINT) or dev.poll() is not None)
        assert dev.returncode == 0
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)

    with running(output, *command) as dev:
        assert announced()[0][2].values(timeout=60) == {"before": "v", "after": "v"}
    assert dev.returncode == 0
