"""kvstore through its own HTTP API."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import orjson

from bench.compare.setups import OURS, Setup
from bench.compare.systems.base import PROOF_BYTES, REPLY_TIMEOUT_S, TOKENS, Request, System, Verb
from bench.compare.systems.gateway import Gateway
from bench.compare.systems.programs import KVSTORE, run
from bench.compare.systems.slowness import DelayedLinks, slow_syncs
from kvstore.testing import LocalCluster

SOURCE = Path(__file__).parents[3]


@contextmanager
def launch(setup: Setup, source: Path = SOURCE) -> Iterator[System]:
    with LocalCluster(
        setup.nodes,
        flags=setup.flags.get(OURS, ()),
        prefix=slow_syncs(setup.sync_ms),
        environments={node: {"PYTHONPATH": str(source)} for node in range(1, setup.nodes + 1)},
        direct=not setup.delay_ms,
        make_links=lambda: DelayedLinks(setup.delay_ms),
        secure=setup.scheme == "https",
    ) as nodes:
        tokens = {urlsplit(url).netloc: nodes.token for url in nodes.urls if nodes.token}
        TOKENS.update(tokens)
        try:
            yield Gateway(Kvstore(nodes)) if setup.gateway else Kvstore(nodes, source)
        finally:
            for host in tokens:
                del TOKENS[host]


class Kvstore:
    has_idempotency_keys = True
    puts_per_fill = 1000
    event_marker = b'"event":"put"'

    def __init__(self, nodes: LocalCluster, source: Path = SOURCE) -> None:
        self.nodes = nodes
        self.source = source  # The checkout that the nodes run.

    def put(self, key: str, value: str) -> Request:
        return Request("PUT", f"/v1/kv/{key}", value.encode(), expect=b'"revision"')

    def put_many(
        self,
        keys: Sequence[str],
        value: str,
        lease: str | None = None,
        *,
        ttl_s: float | None = None,
    ) -> Request:
        life = {"lease": lease} if lease else {"ttl": ttl_s} if ttl_s else {}
        puts = [{"op": "put", "key": key, "value": value, **life} for key in keys]
        return Request("POST", "/v1/txn", orjson.dumps({"then": puts}), expect=b'"revision"')

    def get(self, key: str, value: str, *, revision: int | None = None) -> Request:
        query = f"?revision={revision}" if revision else ""
        return Request("GET", f"/v1/kv/{key}{query}", expect=value[:PROOF_BYTES].encode())

    def miss(self, key: str) -> Request:
        return Request("GET", f"/v1/kv/{key}", expect=b"key_not_found", status=404)

    def create(self, key: str, value: str) -> Request:
        condition = "If-None-Match: *\r\n"
        return Request("PUT", f"/v1/kv/{key}", value.encode(), b'"revision"', headers=condition)

    def delete(self, key: str) -> Request:
        return Request("DELETE", f"/v1/kv/{key}", expect=b'"deleted":1')

    def add(self, key: str) -> Request:
        return Request("POST", f"/v1/kv/{key}?add=1", expect=b'"value"')

    def append(self, prefix: str, number: int, value: str) -> Request:
        body = {"then": [{"op": "append", "prefix": prefix, "value": value}]}
        return Request("POST", "/v1/txn", orjson.dumps(body), expect=b'"key"')

    def swap(self, keys: Sequence[str], value: str) -> Request:
        puts = [{"op": "put", "key": key, "value": value} for key in keys]
        body = {"if": [{"key": keys[0], "equals": value}], "then": puts}
        return Request("POST", "/v1/txn", orjson.dumps(body), expect=b'"ok":true')

    def put_batch(self, keys: Sequence[str], value: str) -> Request:
        body = orjson.dumps({"ops": [{"op": "put", "key": key, "value": value} for key in keys]})
        return Request("POST", "/v1/batch", body, expect=b'"revision"', shun=b'"error"')

    def get_batch(self, keys: Sequence[str], value: str) -> Request:
        body = orjson.dumps({"ops": [{"op": "get", "key": key} for key in keys]})
        return Request("POST", "/v1/batch", body, value[:PROOF_BYTES].encode(), shun=b'"error"')

    def list_all(self, prefix: str, count: int) -> Request:
        last = f'{count - 1}",'.encode()  # The end of the last key, so no page was cut short.
        path = f"/v1/kv?prefix={prefix}&limit={count}"
        return Request("GET", path, expect=last, shun=b'"cursor":"')

    def count_all(self, prefix: str, count: int) -> Request:
        path = f"/v1/kv?prefix={prefix}&count_only=true"
        return Request("GET", path, expect=b'"count":%d' % count)

    def delete_all(self, prefix: str, count: int) -> Request:
        return Request(
            "DELETE", f"/v1/kv?prefix={prefix}&timeout=60", expect=b'"deleted":%d' % count
        )

    def command(self, node: int, verb: Verb, *arguments: str) -> bytes:
        whole = ["--json"] if verb == "list" else []
        return run(KVSTORE, verb, *arguments, *whole, "--url", self.nodes.url(node))

    def revision(self) -> int:
        return int(self._list(self.nodes.ids[0], "prefix=none")["revision"])

    def count(self, node: int, prefix: str) -> int:
        return int(self._list(node, f"prefix={prefix}&count_only=true")["count"])

    def numbers(self, node: int, prefix: str) -> dict[str, int]:
        entries = self._list(node, f"prefix={prefix}&limit=10000")["entries"]
        return {entry["key"]: int(entry["value"]) for entry in entries}

    def watch(self, prefix: str, after: int | None = None, is_key: bool = False) -> Request:
        query = f"key={prefix}" if is_key else f"prefix={prefix}"
        query += "" if after is None else f"&after={after}"
        return Request("GET", f"/v1/watch?{query}", expect=b'"events":[]')

    def grant(self, ttl_s: int) -> Request:
        return Request("POST", "/v1/leases", orjson.dumps({"ttl": ttl_s}), expect=b'"id"')

    def lease_in(self, granted: bytes) -> str:
        return str(orjson.loads(granted)["id"])

    def renew(self, lease: str) -> Request:
        return Request("POST", f"/v1/leases/{lease}/renew", expect=b'"remaining"')

    def lock(self, name: str, lease: str) -> Request:
        body = orjson.dumps({"lease": lease, "wait": REPLY_TIMEOUT_S})
        return Request("POST", f"/v1/locks/{name}", body, expect=b'"fence"')

    def unlock(self, name: str, locked: bytes) -> Request:
        fence = orjson.loads(locked)["fence"]
        return Request("DELETE", f"/v1/locks/{name}?fence={fence}", expect=b'"released":true')

    def import_s(self, records: Iterable[tuple[str, str]], scratch: Path) -> float:
        with scratch.open("w") as file:
            file.writelines(f'{{"key":"{key}","value":{value}}}\n' for key, value in records)
        began = time.monotonic()
        run(KVSTORE, "import", scratch, "--url", ",".join(self.nodes.urls))
        return time.monotonic() - began

    def back_up(self, node: int, file: Path) -> None:
        run(KVSTORE, "backup", file, "--url", self.nodes.url(node))

    @contextmanager
    def restored(self, file: Path, directory: Path) -> Iterator[System]:
        run(KVSTORE, "restore", file, "--data", directory / "node1")
        with LocalCluster(direct=True, nodes=1, data=directory) as nodes:
            yield Kvstore(nodes)

    def epoch(self) -> int:
        return max(int(self.nodes.status(node)["epoch"]) for node in self.nodes.ids)

    def steady_primary(self) -> int | None:
        for node in self.nodes.ids:
            Request("GET", "/health").send(self.nodes.url(node))
        # Any other primary is about to hand the role over to the highest id.
        highest = max(self.nodes.ids)
        agreed = all(self.nodes.status(node)["primary"] == highest for node in self.nodes.ids)
        return highest if agreed else None

    def _list(self, node: int, query: str) -> Any:
        return orjson.loads(Request("GET", f"/v1/kv?{query}").send(self.nodes.url(node)))
