"""The processes of the `etcd` and `etcdctl` on PATH."""

import os
import platform
import re
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

from bench.compare.setups import ETCD, Setup
from bench.compare.systems import programs
from bench.compare.systems.slowness import DelayedLinks, slow_syncs
from kvstore.testing.secrets import Secrets


def version(program: str = "etcd") -> str:
    output = subprocess.check_output(
        [program, "--version"], env=_environment(), stderr=subprocess.DEVNULL, text=True
    )
    return output.partition("etcd Version:")[2].split()[0]


def prefer_newest() -> None:
    """Put the directory of the newest `etcd` first on PATH, so that its tools are used too."""
    found = [path for it in os.get_exec_path() if (path := shutil.which("etcd", path=it))]
    if found:
        newest = max(found, key=lambda it: [int(n) for n in re.findall(r"\d+", version(it))[:3]])
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(newest), *os.get_exec_path()])


class EtcdNodes:
    def __init__(self, directory: Path, setup: Setup, links: DelayedLinks | None = None) -> None:
        self.ids = range(1, setup.nodes + 1)
        self._client_urls, self._peer_urls, self._dialed_urls = {}, {}, {}
        with ExitStack() as held:  # Holding each port until all are chosen keeps them distinct.
            for node in self.ids:
                client, peer = _free_port(held), _free_port(held)
                dialed = links.add(node, peer) if links else peer
                self._client_urls[node] = f"{setup.scheme}://127.0.0.1:{client}"
                self._peer_urls[node] = f"{setup.scheme}://127.0.0.1:{peer}"
                self._dialed_urls[node] = f"{setup.scheme}://127.0.0.1:{dialed}"
        self._secrets = Secrets(directory) if setup.scheme == "https" else None
        self._setup = setup
        self._directory = directory
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def url(self, node: int) -> str:
        return self._client_urls[node]

    def pid(self, node: int) -> int:
        return self._processes[node].pid

    def data(self, node: int) -> Path:
        return self._directory / str(node)

    def identity(self, node: int) -> list[str]:
        """The flags that `etcd` and `etcdctl snapshot restore` share."""
        members = ",".join(f"{member}={url}" for member, url in self._dialed_urls.items())
        return [
            f"--name={node}",
            f"--data-dir={self.data(node)}",
            f"--initial-advertise-peer-urls={self._dialed_urls[node]}",
            f"--initial-cluster={members}",
        ]

    def start(self, node: int) -> None:
        command = [
            *slow_syncs(self._setup.sync_ms),
            "etcd",
            *self._setup.flags.get(ETCD, ()),
            *self.identity(node),
            *self._tls_flags(node),
            f"--listen-client-urls={self.url(node)}",
            f"--advertise-client-urls={self.url(node)}",
            f"--listen-peer-urls={self._peer_urls[node]}",
        ]
        self._processes[node] = subprocess.Popen(
            command,
            env=_environment(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,  # Memory is read by group.
        )

    def stop(self, node: int) -> None:
        self._processes[node].terminate()
        self._processes[node].wait()

    def kill(self, node: int) -> None:
        self._processes[node].kill()
        self._processes[node].wait()

    def pause(self, node: int) -> None:
        self._processes[node].send_signal(signal.SIGSTOP)

    def resume(self, node: int) -> None:
        self._processes[node].send_signal(signal.SIGCONT)

    def _tls_flags(self, node: int) -> list[str]:
        """The same kind of certificates as ours have, and peers must show theirs."""
        if not self._secrets:
            return []
        (cert, key), ca = self._secrets.files(node), self._secrets.ca
        # With `--trusted-ca-file`, it would ask clients for certificates too.
        flags = [f"--cert-file={cert}", f"--key-file={key}", f"--peer-trusted-ca-file={ca}"]
        return [
            *flags,
            f"--peer-cert-file={cert}",
            f"--peer-key-file={key}",
            "--peer-client-cert-auth",
        ]


def etcdctl(*arguments: str | Path) -> bytes:
    return programs.run("etcdctl", *arguments, environment=_environment() | {"ETCDCTL_API": "3"})


def _environment() -> dict[str, str]:
    """Drop the caller's etcd settings, and let releases before 3.5 start on Arm."""
    environment = {name: text for name, text in os.environ.items() if not name.startswith("ETCD")}
    if platform.machine() in ("aarch64", "arm64"):
        environment["ETCD_UNSUPPORTED_ARCH"] = "arm64"
    return environment


def _free_port(held: ExitStack) -> int:
    return int(held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1])
