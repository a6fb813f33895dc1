"""Steady writes whose loss or repetition would show."""

import http.client
import threading
from itertools import count

from tests.wire import Http, add, eventually, put


class Load:
    """Each write adds one to a counter and puts a key of its own. None is ever sent twice."""

    def __init__(self, cluster, nodes):
        self.acknowledged = {}  # Key -> the count that it was told.
        self.failures = []  # Node, key, and what went wrong.
        self._done = dict.fromkeys(nodes, 0)
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._write, args=(node, Http(cluster.url(node)), writer))
            for writer, node in enumerate([*nodes] * 2)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def goes_on(self, *nodes):
        """Wait for more writes to succeed at these nodes, or at all."""
        wanted = {node: self._done[node] + 20 for node in nodes or self._done}
        eventually(lambda: all(self._done[node] >= wanted[node] for node in wanted))

    def failures_at(self, *nodes):
        return [failure for failure in self.failures if failure[0] in nodes]

    def check(self, *urls):
        """Every acknowledged write is there, each write counted once, and the nodes agree."""
        assert len(set(self.acknowledged.values())) == len(self.acknowledged)
        copies = [Http(url).entries(prefix="load/", timeout=60) for url in urls]
        assert all(copy == copies[0] for copy in copies)
        stored = {entry["key"]: entry["value"] for entry in copies[0]}
        assert stored.pop("load/count") == len(stored)
        assert self.acknowledged.keys() <= stored.keys()
        assert stored.keys() - self.acknowledged.keys() <= {key for _, key, _ in self.failures}

    def _write(self, node, link, writer):
        for number in count():
            key = f"load/{writer}/{number}"
            try:
                reply = link.txn({"then": [add("load/count", 1), put(key)]}, timeout=60)
                self.acknowledged[key] = reply.ok["results"][0]["value"]
                self._done[node] += 1
            except (OSError, http.client.HTTPException, AssertionError) as error:
                self.failures.append((node, key, error))
                self._stopping.wait(0.05)
            if self._stopping.wait(0.002):
                return
