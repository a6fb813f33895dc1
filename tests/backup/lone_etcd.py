"""One real etcd on loopback, as the source of a move."""

import os
import socket
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

from tests.ports import reserve_ports
from tests.wire import eventually


@contextmanager
def lone_etcd(directory, *flags, scheme="http"):
    port = reserve_ports()
    url, source = f"{scheme}://127.0.0.1:{port}", f"etcd://127.0.0.1:{port}"
    etcd = SimpleNamespace(port=port, url=url, source=source)
    peer = f"http://127.0.0.1:{reserve_ports()}"
    command = [
        *("etcd", "--data-dir", directory / "etcd", "--initial-cluster", f"default={peer}"),
        *("--listen-client-urls", etcd.url, "--advertise-client-urls", etcd.url),
        *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
        *("--heartbeat-interval", "10", "--election-timeout", "100", *flags),
    ]
    machine = {"aarch64": "arm64"}.get(os.uname().machine, "")
    environment = os.environ | {"ETCD_UNSUPPORTED_ARCH": machine}
    with open(directory / "etcd.log", "wb") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        eventually(lambda: _is_listening(port))  # Requests then wait until it is ready.
        yield etcd
    finally:
        process.kill()
        process.wait()


def _is_listening(port):
    with socket.socket() as link:
        return link.connect_ex(("127.0.0.1", port)) == 0
