"""What a row may ask of a running cluster, whichever store it is."""

import ssl
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Literal, Protocol
from urllib.parse import urlsplit

from bench.compare.errors import BenchError

REPLY_TIMEOUT_S = 10
SETTLE_TIMEOUT_S = 60
PROOF_BYTES = 255  # How much of a value a reply is searched for. It is whole in base64 too.

TOKENS: dict[str, str] = {}  # By `HOST:PORT`, for the running nodes that need one.

Verb = Literal["get", "put", "delete", "list"]


@dataclass(frozen=True, slots=True)
class Request:
    """One HTTP request. It succeeded if the reply has `status`, `expect`, and no `shun`."""

    method: str
    path: str
    body: bytes = b""
    expect: bytes = b""
    shun: bytes = b""
    headers: str = ""  # Whole lines, which only `encode` adds.
    status: int = 200

    def check(self, status: int, body: bytes) -> None:
        if status != self.status or self.expect not in body or (self.shun and self.shun in body):
            raise BenchError(f"{self.method} {self.path} got {status} {body[:200]!r}")

    def encode(self, host: str) -> bytes:
        length = f"Content-Length: {len(self.body)}\r\n" if self.body else ""
        headers = self.headers + "".join(f"{k}: {v}\r\n" for k, v in _authorization(host).items())
        head = f"{self.method} {self.path} HTTP/1.1\r\nHost: {host}\r\n{headers}{length}\r\n"
        return head.encode() + self.body

    def send(self, url: str) -> bytes:
        """Return the body of a successful reply. This is for setting up, not for timing."""
        connection = connect(url)
        try:
            connection.request(
                self.method, self.path, self.body, _authorization(urlsplit(url).netloc)
            )
            reply = connection.getresponse()
            body = reply.read()
        except (OSError, HTTPException) as error:
            raise BenchError(f"{self.method} {url}{self.path}: {error}") from error
        finally:
            connection.close()
        self.check(reply.status, body)
        return body


def _authorization(host: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {TOKENS[host]}"} if host in TOKENS else {}


def connect(url: str) -> HTTPConnection:
    parts = urlsplit(url)
    if parts.scheme == "http":
        return HTTPConnection(parts.netloc, timeout=REPLY_TIMEOUT_S)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Like `wrk`, it trusts our own nodes.
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return HTTPSConnection(parts.netloc, timeout=REPLY_TIMEOUT_S, context=context)


def await_reply(request: Request, url: str) -> None:
    """Ask a node that is starting until it succeeds."""
    deadline = time.monotonic() + SETTLE_TIMEOUT_S
    while True:
        try:
            request.send(url)
            return
        except BenchError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)  # As often as `LocalCluster` looks.


class Nodes(Protocol):
    """The processes of a cluster: the part of `LocalCluster` that the rows use."""

    @property
    def ids(self) -> Sequence[int]: ...
    def url(self, node: int, /) -> str: ...
    def pid(self, node: int, /) -> int: ...
    def data(self, node: int, /) -> Path: ...
    def stop(self, node: int, /) -> None: ...
    def kill(self, node: int, /) -> None: ...
    def start(self, node: int, /) -> None: ...
    def pause(self, node: int, /) -> None: ...
    def resume(self, node: int, /) -> None: ...


class System(Protocol):
    """A running cluster, and how to speak to it."""

    has_idempotency_keys: bool
    puts_per_fill: int
    event_marker: bytes  # What a watch's stream holds once for each put, and nowhere else.

    @property
    def nodes(self) -> Nodes: ...

    def put(self, key: str, value: str) -> Request: ...

    def put_many(self, keys: Sequence[str], value: str, lease: str | None = None) -> Request:
        """One transaction that writes all the keys."""

    def get(self, key: str, value: str, *, revision: int | None = None) -> Request:
        """A linearizable read that must find `value`."""

    def miss(self, key: str) -> Request:
        """A linearizable read that must find nothing."""

    def create(self, key: str, value: str) -> Request:
        """A put on the condition, which must hold, that the key is absent."""

    def delete(self, key: str) -> Request:
        """It must find the key."""

    def add(self, key: str) -> Request: ...

    def append(self, prefix: str, number: int, value: str) -> Request:
        """A new last key. `number` is for a store that cannot choose it."""

    def swap(self, keys: Sequence[str], value: str) -> Request:
        """Write all the keys on the condition, which must hold, that the first has `value`."""

    def put_batch(self, keys: Sequence[str], value: str) -> Request:
        """Many puts in one request, which need not be atomic."""

    def get_batch(self, keys: Sequence[str], value: str) -> Request: ...

    # Each of these three must find `count` keys, numbered from 0.
    def list_all(self, prefix: str, count: int) -> Request: ...
    def count_all(self, prefix: str, count: int) -> Request: ...
    def delete_all(self, prefix: str, count: int) -> Request: ...

    def command(self, node: int, verb: Verb, *arguments: str) -> bytes:
        """Run the store's command line, and return what it printed."""

    def revision(self) -> int: ...

    def count(self, node: int, prefix: str) -> int: ...

    def numbers(self, node: int, prefix: str) -> dict[str, int]:
        """The keys under a prefix, 10,000 at most, and their values as integers."""

    def watch(self, prefix: str, after: int | None = None, is_key: bool = False) -> Request:
        """The changes after a `revision()`, or from now on. It has begun once it holds `expect`."""

    def grant(self, ttl_s: int) -> Request: ...

    def lease_in(self, granted: bytes) -> str:
        """The id in the reply to `grant`."""

    def renew(self, lease: str) -> Request:
        """A renewal that must find the lease alive."""

    def lock(self, name: str, lease: str) -> Request:
        """Queue for an exclusive lock. The reply comes when it is held."""

    def unlock(self, name: str, locked: bytes) -> Request:
        """Undo the `lock` that got the reply `locked`."""

    def import_s(self, records: Iterable[tuple[str, str]], scratch: Path) -> float:
        """Load keys with JSON values, and return how long it took, less preparing `scratch`."""

    def back_up(self, node: int, file: Path) -> None:
        """With the store's own command."""

    def restored(self, file: Path, directory: Path) -> AbstractContextManager["System"]:
        """A new cluster of node 1 alone, made from a backup, as soon as it serves."""

    def epoch(self) -> int:
        """A number that every election raises."""

    def steady_primary(self) -> int | None:
        """The primary, if all nodes serve, agree on it and have no reason to change it."""


def urls(system: System) -> list[str]:
    return [system.nodes.url(node) for node in system.nodes.ids]


def settle(system: System, timeout_s: float = SETTLE_TIMEOUT_S) -> int:
    """Wait until the cluster is whole and steady, and return its primary."""
    obstacle = "the nodes do not agree on a lasting primary"
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        try:
            if (primary := system.steady_primary()) is not None:
                return primary
        except BenchError as error:  # A node that is starting refuses requests.
            obstacle = str(error)
        time.sleep(0.1)
    raise BenchError(f"the cluster did not settle in {timeout_s} s: {obstacle}")
