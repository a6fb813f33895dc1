"""etcd, through its JSON gateway."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from bench.compare.drivers import spool
from bench.compare.drivers.workloads import OPERATIONS_PER_REQUEST
from bench.compare.setups import Setup
from bench.compare.systems.base import PROOF_BYTES, Nodes, Request, System, Verb, await_reply, urls
from bench.compare.systems.etcd_nodes import EtcdNodes, etcdctl
from bench.compare.systems.slowness import DelayedLinks

_IMPORT_CONNECTIONS_PER_NODE = 2  # As in the row on transactions.


@contextmanager
def launch(setup: Setup) -> Iterator[System]:
    with TemporaryDirectory(prefix="bench-etcd-") as directory, ExitStack() as cleanup:
        links = DelayedLinks(setup.delay_ms) if setup.delay_ms else None
        if links:
            cleanup.callback(links.close)
        nodes = EtcdNodes(Path(directory), setup, links)
        for node in nodes.ids:
            nodes.start(node)
            cleanup.callback(nodes.kill, node)
        yield Etcd(nodes)


class Etcd:
    has_idempotency_keys = False
    puts_per_fill = 128  # The most that it takes by default.
    event_marker = b'"mod_revision"'

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes

    def put(self, key: str, value: str) -> Request:
        return _call("kv/put", _pair(key, value), expect='"revision"')

    def put_many(self, keys: Sequence[str], value: str, lease: str | None = None) -> Request:
        life = {"lease": lease} if lease else {}
        puts = [{"request_put": _pair(key, value) | life} for key in keys]
        return _call("kv/txn", {"success": puts}, expect='"succeeded"')  # Left out when false.

    def get(
        self, key: str, value: str, *, revision: int | None = None, serializable: bool = False
    ) -> Request:
        how = {"revision": revision} if revision else {"serializable": True} if serializable else {}
        # A missing key is a 200 too, so only the value proves that it was found.
        return _call("kv/range", {"key": _base64(key), **how}, _base64(value[:PROOF_BYTES]))

    def miss(self, key: str) -> Request:
        return _call("kv/range", {"key": _base64(key)}, expect='"revision"', shun='"kvs"')

    def create(self, key: str, value: str) -> Request:
        return _put_if(
            {"key": _base64(key), "target": "CREATE", "create_revision": 0}, [key], value
        )

    def delete(self, key: str) -> Request:
        return _call("kv/deleterange", {"key": _base64(key)}, expect='"deleted":"1"')

    def add(self, key: str) -> Request:
        """It cannot add. A bare put is less work than the read and swap that it would need."""
        return self.put(key, "1")

    def append(self, prefix: str, number: int, value: str) -> Request:
        """It cannot append either, so it gets a bare put here too."""
        return self.put(f"{prefix}{number:020}", value)

    def swap(self, keys: Sequence[str], value: str) -> Request:
        return _put_if(_pair(keys[0], value) | {"target": "VALUE"}, keys, value)

    def put_batch(self, keys: Sequence[str], value: str) -> Request:
        return self.put_many(keys, value)

    def get_batch(self, keys: Sequence[str], value: str) -> Request:
        gets = [{"request_range": {"key": _base64(key)}} for key in keys]
        return _call("kv/txn", {"success": gets}, expect=_base64(value[:PROOF_BYTES]))

    def list_all(self, prefix: str, count: int) -> Request:
        return _call("kv/range", _span(prefix), expect=f'"count":"{count}"')

    def first_page(self, prefix: str, limit: int, count: int) -> Request:
        asked = _span(prefix) | {"limit": str(limit)}
        return _call("kv/range", asked, expect=f'"count":"{count}"')

    def count_all(self, prefix: str, count: int) -> Request:
        return _call("kv/range", _span(prefix) | {"count_only": True}, expect=f'"count":"{count}"')

    def delete_all(self, prefix: str, count: int) -> Request:
        return _call("kv/deleterange", _span(prefix), expect=f'"deleted":"{count}"')

    def command(self, node: int, verb: Verb, *arguments: str) -> bytes:
        words = {"delete": ["del"], "list": ["get", "--prefix"]}.get(verb, [verb])
        return etcdctl(*words, *arguments, f"--endpoints={self.nodes.url(node)}")

    def revision(self) -> int:
        return int(self._range(self.nodes.ids[0], "none")["header"]["revision"])

    def count(self, node: int, prefix: str) -> int:
        return int(self._range(node, prefix, count_only=True).get("count", 0))

    def numbers(self, node: int, prefix: str) -> dict[str, int]:
        pairs = self._range(node, prefix).get("kvs", [])
        return {b64decode(pair["key"]).decode(): int(b64decode(pair["value"])) for pair in pairs}

    def watch(self, prefix: str, after: int | None = None, is_key: bool = False) -> Request:
        span = {"key": _base64(prefix)} if is_key else _span(prefix)
        start = {} if after is None else {"start_revision": str(after + 1)}
        return _call("watch", {"create_request": span | start}, expect='"created":true')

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
            while batch := list(islice(pairs, OPERATIONS_PER_REQUEST)):
                puts = [{"request_put": _pair(key, value)} for key, value in batch]
                yield _call("kv/txn", {"success": puts}, expect='"succeeded"')

        return spool.sending_s(transactions(), urls(self) * _IMPORT_CONNECTIONS_PER_NODE, scratch)

    def back_up(self, node: int, file: Path) -> None:
        # The gateway's snapshot is base64, which would be unfair to it.
        etcdctl("snapshot", "save", file, f"--endpoints={self.nodes.url(node)}")

    @contextmanager
    def restored(self, file: Path, directory: Path) -> Iterator[System]:
        nodes = EtcdNodes(directory, Setup(nodes=1))
        etcdctl("snapshot", "restore", file, *nodes.identity(1))
        nodes.start(1)
        try:
            await_reply(self.miss("any"), nodes.url(1))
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


def _call(method: str, arguments: object, expect: str = "", shun: str = "") -> Request:
    return Request("POST", f"/v3/{method}", orjson.dumps(arguments), expect.encode(), shun.encode())


def _put_if(condition: object, keys: Sequence[str], value: str) -> Request:
    puts = [{"request_put": _pair(key, value)} for key in keys]
    return _call("kv/txn", {"compare": [condition], "success": puts}, expect='"succeeded"')


def _pair(key: str, value: str) -> dict[str, str]:
    return {"key": _base64(key), "value": _base64(value)}


def _span(prefix: str) -> dict[str, str]:
    return {"key": _base64(prefix), "range_end": _base64(prefix[:-1] + chr(ord(prefix[-1]) + 1))}


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()
