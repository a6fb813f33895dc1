"""A cluster in a simulated world, with a referee looking on."""

from kvstore.storage.settings import StorageSettings
from kvstore_cluster.sim.network import Network
from kvstore_cluster.sim.scheduler import Process, Scheduler
from kvstore_cluster.timers import Timers
from tests.simulation.referee import Referee, require
from tests.simulation.server import Server

_PATIENCE_MS = 30_000


class Simulation:
    def __init__(self, seed=0, size=3, timers=None, storage=None, trace=None):
        """`trace` is called with a line for each message, request, fault and note."""
        self.scheduler = Scheduler(seed)
        self.random = self.scheduler.random
        self.network = Network(self.scheduler)
        self.timers = timers or Timers()
        self.storage = storage or StorageSettings()
        self.tracing = trace is not None
        self.referee = Referee(self)
        ids = range(1, size + 1)
        self.servers = {i: Server(self, i, [peer for peer in ids if peer != i]) for i in ids}
        self.machines = dict(self.servers)  # Those that have been removed too.
        self.changing = None  # The server that is being added or removed.
        self.disks_lost = 0  # Wiped or removed.
        self.disks_gone_back = set()  # The ids of those that were put back from older copies.
        self.archive = None  # As with --archive.
        self._trace = trace
        outside = Process(self.scheduler)  # Clients and faults run here.
        self.spawn, self.sleep, self.run_for = outside.spawn, outside.sleep, self.scheduler.run_for

    def __iter__(self):
        return iter(self.servers.values())

    @property
    def primary(self):
        """The node that leads the newest epoch, if any believes it does."""
        return max((s for s in self if s.leading), key=lambda server: server.epoch, default=None)

    def record(self, line):
        if self._trace:
            self._trace(f"{self.scheduler.now_ms:10.3f} {line}")

    def start(self):
        """Start every node that is down."""
        for server in self:
            if not server.up:
                server.start()
        return self

    def new_server(self, read_only=False):
        """Start a machine that waits to be added."""
        server = Server(self, max(self.machines) + 1)
        server.read_only = read_only
        self.servers[server.id] = self.machines[server.id] = server
        server.start()
        return server

    def run_until(self, condition, what="the next step of the story", within_ms=_PATIENCE_MS):
        came = self.scheduler.run_until(condition, within_ms)
        require(came, "progress", f"waited {within_ms} ms for {what}")

    def wait(self, future, what="a reply"):
        self.run_until(lambda: future.done, what)
        return future.result

    def settle(self):
        """Wait until all nodes have their votes and the primary's whole log, and compare them."""

        def caught_up():
            primary = self.primary
            tip = primary and primary.member.log.tip
            return (
                tip
                and (tip.epoch, tip.index) == (primary.epoch, len(self.referee.entries))
                and all(s.member.context.voting != s.read_only for s in self)
                and all(s.member.applied == tip.index and s.epoch == tip.epoch for s in self)
            )

        self.run_until(caught_up, "all nodes to catch up")
        self.referee.check_data()
        return self
