"""The cluster of one round, and the levers that faults pull on it."""

import os
import shutil
import struct
import threading
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from multiprocessing.managers import BaseManager
from pathlib import Path

from kvstore.server import trace
from kvstore.testing import ClusterError, LocalCluster
from kvstore.testing.links import Links

_INJECTED = Path(__file__).resolve().parent / "injected"
_ROOT = _INJECTED.parents[2]


class Failure(Exception):
    """The cluster broke a promise."""


class _Network(BaseManager):
    """A process for the proxies. Beside the workloads, they would stall waiting for the GIL."""


_Network.register("Links", Links)


class Stage:
    def __init__(self, size, folder, plant=None):
        self.size = size
        self.folder = folder
        self.everyone = list(range(1, size + 1))  # All that ever ran.
        self.members = list(self.everyone)  # Those that clients are told of.
        self.leaving = None  # A node that is being removed, and so may stop by itself.
        self.down = set()
        self.paused = set()
        self.wiped = set()
        self._plant = plant
        self._cuts = []
        self._cuts_lock = threading.Lock()
        environments = {node: self._environment(node) for node in self.everyone}
        with ExitStack() as stack:
            network = stack.enter_context(_Network(ctx=get_context("spawn")))
            self.cluster = stack.enter_context(
                LocalCluster(
                    size, data=folder / "data", environments=environments, make_links=network.Links
                )
            )
            self._exit = stack.pop_all()

    def close(self):
        """Kills the nodes, and leaves their logs in the folder."""
        with self._exit:
            self.cluster.kill(*self.everyone)
            for node in self.everyone:
                (self.folder / f"node{node}.log").write_text(self.cluster.log(node))

    def urls(self):
        return {node: self.cluster.url(node) for node in list(self.members)}

    def running(self):
        return [node for node in self.cluster.ids if node not in self.down]

    def awake(self):
        return [node for node in self.running() if node not in self.paused | {self.leaving}]

    def traces(self):
        paths = {node: self._file(node, "trace") for node in self.everyone}
        return {node: trace.read(path) for node, path in paths.items() if path.exists()}

    def primary(self):
        """The last to have won an election. Asking the nodes could block on one that is paused."""
        lines = [line for lines in self.traces().values() for line in lines]
        return max(((it.epoch, it.node) for it in lines if it.role == "primary"), default=(0, 0))[1]

    def check_alive(self):
        """Any thread may call this, so a node counts as down for as long as it may be dead."""
        for node in self.running():
            code = self.cluster.exit_code(node)
            if code is not None and node != self.leaving and node not in self.down:
                raise Failure(f"node {node} exited by itself, with {code}: {self.last_words(node)}")

    def last_words(self, node):
        return self.cluster.log(node).strip().rpartition("\n")[2]

    def kill(self, nodes):
        self.check_alive()
        self.down.update(nodes)
        self.paused.difference_update(nodes)
        self.cluster.kill(*nodes)

    def wipe(self, nodes):
        self.kill(nodes)
        self.wiped.update(nodes)
        for node in nodes:
            shutil.rmtree(self.cluster.data(node))

    def terminate(self, node):
        self.check_alive()
        self.down.add(node)
        self.cluster.stop(node)
        if code := self.cluster.exit_code(node):
            raise Failure(f"node {node} exited with {code} on SIGTERM: {self.last_words(node)}")

    def start_all(self):
        """Starts the nodes that are down, and returns once they listen."""
        nodes = sorted(self.down, key=lambda node: node == self.leaving)
        try:
            self.cluster.start(*nodes)
            self.down = set()
        except ClusterError:  # The one that is leaving is last, and may stop before it is seen.
            self.down = set()
            self.check_alive()
            if self.leaving not in nodes or self.cluster.is_running(self.leaving):
                raise

    def join(self, through):
        node = self.everyone[-1] + 1
        self.everyone.append(node)
        return self.cluster.join(through=through, environment=self._environment(node), wait=False)

    def set_clock(self, node, offset_s):
        """In place, because the node has the file mapped."""
        with open(os.open(self._file(node, "clock"), os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.write(struct.pack("d", offset_s))

    @contextmanager
    def cutting(self, links):
        """Cuts these links, on top of those that other faults have cut."""
        self._change_cuts(self._cuts.append, links)
        try:
            yield
        finally:
            self._change_cuts(self._cuts.remove, links)

    def _change_cuts(self, change, links):
        with self._cuts_lock:
            change(links)
            self.cluster.links.cut_only(set().union(*self._cuts))

    def _file(self, node, suffix):
        return self.folder / f"node{node}.{suffix}"

    def _environment(self, node):
        self.set_clock(node, 0)
        return {
            "PYTHONPATH": os.pathsep.join(map(str, [_INJECTED, _ROOT])),
            "KVSTORE_TRACE": str(self._file(node, "trace")),
            "FAULTS_CLOCK": str(self._file(node, "clock")),
            "FAULTS_PLANT": self._plant or "",
        }
