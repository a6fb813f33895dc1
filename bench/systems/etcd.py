"""The `etcd` on PATH, with its default settings, through its JSON gateway."""

import os
import platform
import signal
import socket
import subprocess
import time
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from bench import programs, spool
from bench.errors import BenchError
from bench.systems.base import NODES, SETTLE_TIMEOUT_S, Request, System, urls
from bench.workloads import PUTS_PER_TRANSACTION

_IMPORT_CONNECTIONS_PER_NODE = 2  # As in the row on transactions.


@contextmanager
def launch() -> Iterator[System]:
    with TemporaryDirectory(prefix="bench-etcd-") as directory, ExitStack() as cleanup:
        nodes = EtcdNodes(Path(directory))
        for node in nodes.ids:
            nodes.start(node)
            cleanup.callback(nodes.kill, node)
        yield Etcd(nodes)


def version() -> str:
    output = subprocess.check_output(
        ["etcd", "--version"], env=_environment(), stderr=subprocess.DEVNULL, text=True
    )
    return output.partition("etcd Version:")[2].split()[0]


class EtcdNodes:
    def __init__(self, directory: Path, count: int = NODES) -> None:
        self.ids = range(1, count + 1)
        free = _free_urls(2 * count)
        self._client_urls = dict(zip(self.ids, free[:count], strict=True))
        self._peer_urls = dict(zip(self.ids, free[count:], strict=True))
        self._directory = directory
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def url(self, node: int) -> str:
        return self._client_urls[node]

    def pid(self, node: int) -> int:
        return self._processes[node].pid

    def identity(self, node: int) -> list[str]:
        """The flags that `etcd` and `etcdctl snapshot restore` share."""
        members = ",".join(f"{member}={url}" for member, url in self._peer_urls.items())
        return [
            f"--name={node}",
            f"--data-dir={self._directory / str(node)}",
            f"--initial-advertise-peer-urls={self._peer_urls[node]}",
            f"--initial-cluster={members}",
        ]

    def start(self, node: int) -> None:
        command = [
            "etcd",
            *self.identity(node),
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

    def kill(self, node: int) -> None:
        self._processes[node].kill()
        self._processes[node].wait()

    def pause(self, node: int) -> None:
        self._processes[node].send_signal(signal.SIGSTOP)

    def resume(self, node: int) -> None:
        self._processes[node].send_signal(signal.SIGCONT)


class Etcd:
    has_idempotency_keys = False
    event_marker = b'"mod_revision"'

    def __init__(self, nodes: EtcdNodes) -> None:
        self.nodes = nodes

    def put(self, key: str, value: str) -> Request:
        return _call("kv/put", _pair(key, value), expect='"revision"')

    def put_many(self, keys: Sequence[str], value: str, lease: str | None = None) -> Request:
        life = {"lease": lease} if lease else {}
        puts = [{"request_put": _pair(key, value) | life} for key in keys]
        return _call("kv/txn", {"success": puts}, expect='"succeeded"')  # Left out when false.

    def get(self, key: str, value: str, *, serializable: bool = False) -> Request:
        local = {"serializable": True} if serializable else {}
        # A missing key is a 200 too, so only the value proves that it was found.
        return _call("kv/range", {"key": _base64(key), **local}, expect=_base64(value))

    def count(self, node: int, prefix: str) -> int:
        return int(self._range(node, prefix, count_only=True).get("count", 0))

    def numbers(self, node: int, prefix: str) -> dict[str, int]:
        pairs = self._range(node, prefix).get("kvs", [])
        return {b64decode(pair["key"]).decode(): int(b64decode(pair["value"])) for pair in pairs}

    def watch(self, prefix: str) -> Request:
        return _call("watch", {"create_request": _span(prefix)}, expect='"created":true')

    def grant(self, ttl_s: int) -> Request:
        return _call("lease/grant", {"TTL": ttl_s}, expect='"ID"')

    def lease_in(self, granted: bytes) -> str:
        return str(orjson.loads(granted)["ID"])

    def renew(self, lease: str) -> Request:
        return _call("lease/keepalive", {"ID": lease}, expect='"TTL"')  # Left out if it has ended.

    def lock(self, name: str, lease: str) -> Request:
        return _call("lock/lock", {"name": _base64(name), "lease": lease}, expect='"key"')

    def unlock(self, name: str, locked: bytes) -> Request:
        return _call("lock/unlock", {"key": orjson.loads(locked)["key"]}, expect='"revision"')

    def import_s(self, records: Iterable[tuple[str, str]], scratch: Path) -> float:
        def transactions() -> Iterator[Request]:
            pairs = iter(records)
            while batch := list(islice(pairs, PUTS_PER_TRANSACTION)):
                puts = [{"request_put": _pair(key, value)} for key, value in batch]
                yield _call("kv/txn", {"success": puts}, expect='"succeeded"')

        return spool.sending_s(transactions(), urls(self) * _IMPORT_CONNECTIONS_PER_NODE, scratch)

    def back_up(self, node: int, file: Path) -> None:
        # The gateway's snapshot is base64, which would be unfair to it.
        _etcdctl("snapshot", "save", file, f"--endpoints={self.nodes.url(node)}")

    @contextmanager
    def restored(self, file: Path, directory: Path) -> Iterator[System]:
        nodes = EtcdNodes(directory, count=1)
        _etcdctl("snapshot", "restore", file, *nodes.identity(1))
        nodes.start(1)
        try:
            _wait_for_a_read(nodes.url(1))
            yield Etcd(nodes)
        finally:
            nodes.kill(1)

    def epoch(self) -> int:
        return max(int(self._status(node)["raftTerm"]) for node in self.nodes.ids)

    def steady_primary(self) -> int | None:
        for node in self.nodes.ids:
            Request("GET", "/health").send(self.nodes.url(node))
        statuses = {node: self._status(node) for node in self.nodes.ids}
        leaders = {status.get("leader") for status in statuses.values()}
        for node, status in statuses.items():
            if leaders == {status["header"]["member_id"]}:
                return node
        return None

    def _range(self, node: int, prefix: str, **options: bool) -> Any:
        return orjson.loads(_call("kv/range", _span(prefix) | options).send(self.nodes.url(node)))

    def _status(self, node: int) -> Any:
        return orjson.loads(_call("maintenance/status", {}).send(self.nodes.url(node)))


def _etcdctl(*arguments: str | Path) -> None:
    programs.run("etcdctl", *arguments, environment=_environment() | {"ETCDCTL_API": "3"})


def _wait_for_a_read(url: str) -> None:
    deadline = time.monotonic() + SETTLE_TIMEOUT_S
    while True:
        try:
            _call("kv/range", {"key": _base64("any")}).send(url)
            return
        except BenchError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)  # As often as `LocalCluster` looks.


def _call(method: str, arguments: object, expect: str = "") -> Request:
    return Request("POST", f"/v3/{method}", orjson.dumps(arguments), expect.encode())


def _pair(key: str, value: str) -> dict[str, str]:
    return {"key": _base64(key), "value": _base64(value)}


def _span(prefix: str) -> dict[str, str]:
    return {"key": _base64(prefix), "range_end": _base64(prefix[:-1] + chr(ord(prefix[-1]) + 1))}


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()


def _environment() -> dict[str, str]:
    """Drop the caller's etcd settings, and let releases before 3.5 start on Arm."""
    environment = {name: text for name, text in os.environ.items() if not name.startswith("ETCD")}
    if platform.machine() in ("aarch64", "arm64"):
        environment["ETCD_UNSUPPORTED_ARCH"] = "arm64"
    return environment


def _free_urls(count: int) -> list[str]:
    with ExitStack() as held:  # Holding every port until the last is chosen keeps them distinct.
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"http://127.0.0.1:{server.getsockname()[1]}" for server in servers]
