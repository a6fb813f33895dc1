"""Start, stop, freeze and cut off real `kvstore serve` processes."""

import contextlib
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from kvstore.api.addresses import PEER_PORT_OFFSET
from kvstore.testing.links import Links

if TYPE_CHECKING:
    from kvstore import Client
    from kvstore.testing.secrets import Secrets

T = TypeVar("T")

_WAIT_S = 60


class ClusterError(Exception):
    pass


def _make_secrets(directory: Path) -> "Secrets":
    from kvstore.testing.secrets import Secrets  # Most clusters can do without `cryptography`.

    return Secrets(directory)


class LocalCluster:
    """A cluster of real processes on loopback. Use it in a `with` block, or `close` it.

    It is serving when the constructor returns. Nodes have the ids 1 to `nodes`.

    Args:
        data: Keep the data here. By default it is temporary.
        first_port: Serve clients from this port up, and peers 100 higher. By default, free ones.
        flags: More flags for `kvstore serve`.
        prefix: A command to run each node under. It must become the node, as `nice` does.
        environments: More environment variables, by node.
        direct: Connect the nodes without proxies: faster, but it rules out `partition`.
        make_links: Makes the proxies. By default they run on a thread of this process.
        show_logs: Let the nodes log to standard error, in place of keeping it for `log`.
        secure: Use TLS and access control. `ca` and the admin's `token` are then set.
    """

    def __init__(
        self,
        nodes: int = 3,
        *,
        data: str | os.PathLike[str] | None = None,
        first_port: int | None = None,
        flags: Sequence[str] = (),
        prefix: Sequence[str] = (),
        environments: Mapping[int, Mapping[str, str]] | None = None,
        direct: bool = False,
        make_links: Callable[[], Links] = Links,
        show_logs: bool = False,
        secure: bool = False,
    ) -> None:
        self.ids = list(range(1, nodes + 1))
        self._flags = flags
        self._prefix = prefix
        self._first_port = first_port
        self._joined: dict[int, tuple[int, bool]] = {}  # Through which node; is read-only.
        self._initial_nodes = set(self.ids)
        self._cluster_id: str | None = None  # From the first join on, passed as --cluster.
        self._may_bootstrap: set[int] = set()  # The nodes last started without --cluster.
        self._environments = dict(environments or {})
        self._show_logs = show_logs
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._paused: set[int] = set()
        self._exit = contextlib.ExitStack()
        try:
            self._scratch = Path(self._exit.enter_context(tempfile.TemporaryDirectory("-kvstore")))
            self._data = Path(data) if data else self._scratch
            self._secrets = _make_secrets(self._scratch) if secure else None
            self.token = self._secrets.token if self._secrets else None
            self.ca = self._secrets.ca if self._secrets else None
            self._tls = ssl.create_default_context(cafile=self.ca) if secure else None
            self._ports: dict[int, int] = {}
            self._peer_ports: dict[int, int] = {}
            self._dialed_ports: dict[int, int] = {}
            self._links = None if direct else make_links()
            if self._links:
                self._exit.callback(self._links.close)
            for node in self.ids:
                self._reserve_ports(node)
            self._exit.callback(self._stop_all)
            self.start(*self.ids)
            self.wait_until_healthy()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop every node, and delete the data if it was temporary."""
        self._exit.close()

    @property
    def urls(self) -> list[str]:
        """The URL of each node, for clients."""
        return [self.url(node) for node in self.ids]

    @property
    def links(self) -> Links:
        """The proxies, for what `partition` cannot do: one-way cuts and delays."""
        if not self._links:
            raise ClusterError("a cluster with direct=True cannot be partitioned")
        return self._links

    def url(self, node: int) -> str:
        """One node's URL, for clients."""
        return f"{'https' if self.ca else 'http'}://127.0.0.1:{self._ports[node]}"

    def client(self, **options: Any) -> "Client":
        """A `Client` of every node, which is closed with the cluster."""
        from kvstore import Client

        options = {"token": self.token, "ca": self.ca, **options}
        return self._exit.enter_context(Client(self.urls, **options))

    def client_certificate(self, token_id: str) -> tuple[Path, Path]:
        """The files of a new certificate and key that stand for an access token."""
        if not self._secrets:
            raise ClusterError("only a cluster with secure=True takes client certificates")
        return self._secrets.client_files(token_id)

    def pid(self, node: int) -> int:
        """The id of the node's process."""
        return self._processes[node].pid

    def data(self, node: int) -> Path:
        """The node's data directory."""
        return self._data / f"node{node}"

    def log(self, node: int) -> str:
        """All that the node has logged, over all its runs."""
        return "" if self._show_logs else self._log_file(node).read_text(errors="replace")

    def is_running(self, node: int) -> bool:
        """Whether the node's process is running."""
        return node in self._processes and self._processes[node].poll() is None

    def exit_code(self, node: int) -> int | None:
        """Of the node's last run. It is negative for a signal, and None while the node runs."""
        return self._processes[node].poll()

    def status(self, node: int) -> dict[str, Any]:
        """The node's reply to `/v1/status`."""
        if (status := self._get(node, "/v1/status")) is None:
            raise ClusterError(f"node {node} does not answer")
        return status

    def primary(self) -> int:
        """Wait until a majority follows a primary that is running, and return its id."""

        def agreed() -> list[int]:
            views = {
                n: (self._get(n, "/v1/status") or {}).get("primary") for n in self._responsive()
            }
            for node in [n for n in views if views[n] == n]:
                members = (self._get(node, "/v1/status") or {}).get("members", [])
                votes = [views.get(member["id"]) for member in members if member["voting"]]
                if votes.count(node) > len(votes) // 2:
                    return [node]
            return []

        return self._wait("a primary", agreed)[0]

    def wait_until_healthy(self) -> None:
        """Wait until every running node can serve a linearizable read."""
        for node in self._responsive():
            self._wait_for_node(node, "/health")

    def start(self, *nodes: int) -> None:
        """Start nodes that are not running, and wait until they listen."""
        for node in nodes:
            if self.is_running(node):
                raise ClusterError(f"node {node} is already running")
            self._processes[node] = self._launch(node)
        for node in nodes:
            self._wait_for_node(node, "/v1/status")

    def join(
        self,
        *,
        through: int | None = None,
        read_only: bool = False,
        environment: Mapping[str, str] | None = None,
        wait: bool = True,
    ) -> int:
        """Start one more node with `--join`, wait until it serves, and return its id.

        It gets its vote a moment later. With `wait=False`, this returns once it listens.

        From now on nodes start with `--cluster`. If the cluster would refuse to grow without that,
        as a lone node does, one node is restarted first.
        """
        through = through or self._responsive()[0]
        self._prepare_to_grow(through)
        node = max(self._ports) + 1
        self._reserve_ports(node)
        self._joined[node] = through, read_only
        self._environments.setdefault(node, environment or {})
        self.ids.append(node)
        self.start(node)
        if wait:
            self._wait_for_node(node, "/health")
        return node

    def kill(self, *nodes: int) -> None:
        """SIGKILL nodes and their child processes."""
        for node in filter(self.is_running, nodes):
            os.killpg(self.pid(node), signal.SIGKILL)
        self._reap(nodes)

    def stop(self, *nodes: int) -> None:
        """SIGTERM nodes, and wait for them to end."""
        for node in filter(self.is_running, nodes):
            self._processes[node].terminate()
            self.resume(node)
        self._reap(nodes)

    def pause(self, node: int) -> None:
        """Freeze a node with SIGSTOP."""
        self._paused.add(node)
        self._processes[node].send_signal(signal.SIGSTOP)

    def resume(self, node: int) -> None:
        """Let a paused node go on."""
        self._paused.discard(node)
        self._processes[node].send_signal(signal.SIGCONT)

    def partition(self, *groups: int | Collection[int]) -> None:
        """Let nodes reach only their own group. Those not named make one more group."""
        sets = [{group} if isinstance(group, int) else set(group) for group in groups]
        sets.append(set(self.ids).difference(*sets))
        pairs = permutations(self.ids, 2)
        self.links.cut_only({pair for pair in pairs if not any(s >= set(pair) for s in sets)})

    def heal(self) -> None:
        """End every partition."""
        self.partition()

    def _responsive(self) -> list[int]:
        return [node for node in self.ids if self.is_running(node) and node not in self._paused]

    def _prepare_to_grow(self, through: int) -> None:
        """A cluster refuses a join that leaves its initial nodes without a majority, while all of
        them could still bootstrap another cluster. Restarting one with --cluster prevents that.
        """
        if not (status := self._get(through, "/v1/status")):
            return
        self._cluster_id = self._cluster_id or status["cluster"]
        members = {member["id"] for member in status["members"]}
        initial = members if len(members) == 1 else self._initial_nodes
        all_may_bootstrap = initial <= self._may_bootstrap & members
        would_lose_majority = len(members) + 1 >= 2 * len(initial)
        if all_may_bootstrap and would_lose_majority:
            self.stop(first := min(initial))
            self.start(first)
            self._wait_for_node(first, "/health")

    def _reserve_ports(self, node: int) -> None:
        for ports, offset in (self._ports, 0), (self._peer_ports, PEER_PORT_OFFSET):
            port = self._first_port + offset + node - 1 if self._first_port else 0
            holder = self._exit.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                holder.bind(("127.0.0.1", port))
            except OSError as error:
                raise ClusterError(f"cannot use port {port}: {error}") from None
            ports[node] = holder.getsockname()[1]
            # Linux lets a node listen beside this socket, which keeps the port for its restarts.
            if sys.platform != "linux":
                holder.close()
        port = self._peer_ports[node]
        self._dialed_ports[node] = self._links.add(node, port) if self._links else port

    def _member_flags(self, node: int) -> list[str]:
        def peers(*nodes: int) -> list[str]:
            return ["--peers", ",".join(f"{n}=127.0.0.1:{self._dialed_ports[n]}" for n in nodes)]

        if node not in self._joined:
            return peers(*sorted({node, *self.ids}))
        through, read_only = self._joined[node]
        if through not in self.ids:
            through = next((other for other in self.ids if other != node), through)
        flags = ["--join", self.url(through), *["--read-only"] * read_only]
        return flags + peers(node) if self._links else flags

    def _log_file(self, node: int) -> Path:
        return self._scratch / f"node{node}.log"

    def _launch(self, node: int) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", "kvstore", "serve", "--id", str(node)]
        command += ["--data", str(self.data(node))]
        command += self._member_flags(node)
        if self._cluster_id:
            command += ["--cluster", self._cluster_id]
            self._may_bootstrap.discard(node)
        elif node in self._initial_nodes:
            self._may_bootstrap.add(node)
        command += ["--listen", f"127.0.0.1:{self._ports[node]}"]
        command += ["--peer-listen", f"127.0.0.1:{self._peer_ports[node]}"]
        command += ["--advertise-url", self.url(node)]
        command += [*(self._secrets.flags(node) if self._secrets else ()), *self._flags]
        joining = {"KVSTORE_TOKEN": self.token} if self.token and node in self._joined else {}
        with self._log_file(node).open("ab") as log:
            return subprocess.Popen(
                [*self._prefix, *command],
                env={**os.environ, **joining, **self._environments.get(node, {})},
                stdin=subprocess.DEVNULL,
                stderr=None if self._show_logs else log,
                process_group=0,
            )

    def _stop_all(self) -> None:
        if self._data != self._scratch:
            self.stop(*self._processes)
        self.kill(*self._processes)

    def _reap(self, nodes: Collection[int]) -> None:
        for node in nodes:
            self._paused.discard(node)
            self._processes[node].wait(_WAIT_S)

    def _wait_for_node(self, node: int, path: str) -> None:
        def answers() -> bool:
            if not self.is_running(node):
                last_line = self.log(node).strip().rpartition("\n")[2]
                raise ClusterError(f"node {node} has stopped. {last_line}".strip())
            # A restored cluster may need a token that we were never given.
            return self._get(node, path, (200,) if self.token else (200, 401)) is not None

        self._wait(f"node {node} to answer {path}", answers)

    def _wait(self, what: str, poll: Callable[[], T]) -> T:
        deadline = time.monotonic() + _WAIT_S
        while not (found := poll()):
            if time.monotonic() > deadline:
                raise ClusterError(f"waited {_WAIT_S} s for {what}")
            time.sleep(0.02)
        return found

    def _get(
        self, node: int, path: str, statuses: Collection[int] = (200,)
    ) -> dict[str, Any] | None:
        address = "127.0.0.1", self._ports[node]
        connection = (
            http.client.HTTPSConnection(*address, timeout=5, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(*address, timeout=5)
        )
        with (
            contextlib.closing(connection),
            contextlib.suppress(OSError, http.client.HTTPException),
        ):
            headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return dict(json.load(response)) if response.status in statuses else None
        return None
