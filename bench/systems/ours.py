"""kvstore, with its default settings, through its own HTTP API."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import orjson

from bench.systems.base import NODES, Request, System
from kvstore.testing import LocalCluster


@contextmanager
def launch() -> Iterator[System]:
    with LocalCluster(direct=True, nodes=NODES) as nodes:
        yield Kvstore(nodes)


class Kvstore:
    has_idempotency_keys = True

    def __init__(self, nodes: LocalCluster) -> None:
        self.nodes = nodes

    def put(self, key: str, value: str) -> Request:
        return Request("PUT", f"/v1/kv/{key}", value.encode(), expect=b'"revision"')

    def put_many(self, keys: Sequence[str], value: str) -> Request:
        puts = [{"op": "put", "key": key, "value": value} for key in keys]
        return Request("POST", "/v1/txn", orjson.dumps({"then": puts}), expect=b'"revision"')

    def get(self, key: str, value: str) -> Request:
        return Request("GET", f"/v1/kv/{key}", expect=value.encode())

    def epoch(self) -> int:
        return max(int(self.nodes.status(node)["epoch"]) for node in self.nodes.ids)

    def steady_primary(self) -> int | None:
        for node in self.nodes.ids:
            Request("GET", "/health").send(self.nodes.url(node))
        # Any other primary is about to hand the role over to the highest id.
        highest = max(self.nodes.ids)
        agreed = all(self.nodes.status(node)["primary"] == highest for node in self.nodes.ids)
        return highest if agreed else None
