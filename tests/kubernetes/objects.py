"""Config maps and custom resources, and a load on them whose watch events are checked."""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.wire import eventually

# Each name is as long as Kubernetes allows.
NAMESPACE, PLURAL = "n" * 63, "p" * 63
GROUP = ".".join(["g" * 63, "g" * 63, "g" * 61])
NAME_CHARACTERS_MAX = 253

_WRITERS = 2
_VERSIONS = 5  # Of each object, before it is deleted.


def version_of(item):
    return int(item["metadata"]["resourceVersion"])


class Collection:
    """The objects of one kind in the namespace. Each holds a number."""

    def __init__(self, server, path, **kind):
        self.server, self.path, self._kind = server, path, kind

    def item(self, name, number=0, **metadata):
        metadata["name"] = name.ljust(NAME_CHARACTERS_MAX, "x")
        return self._kind | {"metadata": metadata, "data": {"number": str(number)}}

    def path_of(self, item):
        return f"{self.path}/{item['metadata']['name']}"

    def create(self, name):
        return self.server.ok("POST", self.path, self.item(name))

    def list(self, **query):
        return self.server.ok("GET", self.path, **query)

    def watch(self, **query):
        return self.server.watch(self.path, **query)


def define(core, extensions):
    """Make the namespace and the custom resource."""
    core.ok("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"plural": PLURAL, "kind": "Counter"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definition = {"metadata": {"name": f"{PLURAL}.{GROUP}"}, "spec": spec}
    extensions.ok("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)


def collections(core, extensions):
    """The config maps, and the custom resources, once they are served."""
    maps = Collection(core, f"/api/v1/namespaces/{NAMESPACE}/configmaps")
    path = f"/apis/{GROUP}/v1/namespaces/{NAMESPACE}/{PLURAL}"
    eventually(lambda: extensions.call("GET", path)[0] == 200)
    return maps, Collection(extensions, path, apiVersion=f"{GROUP}/v1", kind="Counter")


class Load:
    """Writers take one object after another through its life, and a watcher notes every event."""

    def __init__(self, collection):
        self.acknowledged = []  # The versions that writes were answered with.
        self.failures = 0
        self._collection = collection
        self._names = []
        self._events = []
        self._stopping = threading.Event()

    @contextmanager
    def running(self):
        since = version_of(self._collection.list())
        with ThreadPoolExecutor(_WRITERS + 1) as pool:
            self._tasks = [pool.submit(self._write, f"load{since}-{n}") for n in range(_WRITERS)]
            watcher = pool.submit(self._watch, since, last := f"last{since}")
            try:
                yield self
            finally:
                self._stopping.set()
                try:
                    for task in self._tasks:
                        task.result()
                finally:
                    self._collection.create(last)
            watcher.result()
        self._check()

    def await_progress(self):
        wanted = len(self.acknowledged) + 30
        eventually(lambda: len(self.acknowledged) >= wanted or any(t.done() for t in self._tasks))

    def _write(self, stem):
        collection = self._collection
        for count in itertools.takewhile(lambda _: not self._stopping.is_set(), itertools.count()):
            item = collection.item(name := f"{stem}-{count}-")
            self._names.append(item["metadata"]["name"])
            path = collection.path_of(item)
            stored = self._until_done("POST", collection.path, item, path)
            for number in range(1, _VERSIONS):
                item = collection.item(name, number, resourceVersion=str(version_of(stored)))
                stored = self._until_done("PUT", path, item, path)
            self._until_done("DELETE", path, None, path)

    def _until_done(self, method, target, item, path):
        """A write that is in doubt is repeated. If it had been applied, the repeat is refused."""
        server = self._collection.server
        for attempt in range(200):
            status, reply = server.call(method, target, item)
            if status < 300:
                if item:
                    self.acknowledged.append(version_of(json.loads(reply)))
                return json.loads(reply)
            if attempt and status == (409 if item else 404):
                return item and server.ok("GET", path)
            assert status >= 500 or status == 429, reply
            self.failures += 1
            time.sleep(0.1)
        raise AssertionError(reply)

    def _watch(self, since, last):
        while True:  # Like any client, it carries on from the last event if its stream ends.
            for event in self._collection.watch(resourceVersion=since):
                assert event["type"] != "ERROR", event
                if event["object"]["metadata"]["name"].startswith(last):
                    return
                self._events.append(event)
                since = version_of(event["object"])

    def _check(self):
        versions = [version_of(event["object"]) for event in self._events]
        assert versions == sorted(set(versions))
        assert set(self.acknowledged) <= set(versions)
        lives = {name: [] for name in self._names}
        for event in self._events:
            item = event["object"]
            lives[item["metadata"]["name"]].append((event["type"], int(item["data"]["number"])))
        changes = [("MODIFIED", number) for number in range(1, _VERSIONS)]
        whole = [("ADDED", 0), *changes, ("DELETED", _VERSIONS - 1)]
        assert {name: life for name, life in lives.items() if life != whole} == {}
