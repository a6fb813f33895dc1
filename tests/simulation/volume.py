"""A keyspace's log and snapshot on a simulated machine: what `DiskVolume` is in real life."""

from kvstore.api.operations import END, Range
from kvstore.sessions.state import saved_in
from kvstore_cluster.clocks.vector import Vector, covers, join
from kvstore_cluster.sim.disk import Disk, SimulatedProgressFile
from kvstore_cluster.sim.network import Packet
from tests.simulation.referee import require
from tests.simulation.snapshot import MemorySnapshot

EVERYTHING = Range(b"", END)


class Volume:
    def __init__(self, server):
        self._server = server
        self.files = Disk()
        self.progress_file = SimulatedProgressFile()
        self.snapshot = MemorySnapshot()
        self.fetching = False

    def sync(self, write):
        server = self._server

        async def on_thread():
            for step in write.write, write.sync:
                await server.sleep(server.log_thread, server.sync_ms_max / 2)
                step()
            server.report(self.owner.on_synced)

        if server.sync_ms_max or server.log_thread.paused:
            server.log_thread.spawn(on_thread())
            return False
        write.write()
        write.sync()
        return True

    def flush(self, changes):
        async def commit():
            await self._store(self.snapshot.with_changes(changes))
            self._server.report(lambda: self.owner.on_flushed(self.snapshot))

        self._server.state_writer.spawn(commit())

    def fetch_state(self, node):
        server, sim = self._server, self._server.sim

        async def fetch():
            source = sim.machines[node]
            await server.sleep(server.process, sim.timers.heartbeat_ms)
            if source.up and sim.network.passes(Packet(node, server.id, "State")):
                await self._catch_up_with(source)
            await server.process.sleep(sim.timers.timeout_ms)
            self.fetching = False

        if not self.fetching:
            self.fetching = True
            server.process.spawn(fetch())

    async def _replace(self, snapshot, note):
        server, flusher = self._server, self.owner.flusher
        await server.sleep(server.state_writer, 4 * server.flush_ms_max)
        flusher.held = True
        while flusher.progress_ms is not None:
            await server.process.sleep(server.sim.timers.tick_ms)
        if self.owner.would_advance(snapshot):
            await self._store(snapshot)
            self.owner.install(snapshot)
            server.note(note)
        server.report(lambda: setattr(flusher, "held", False))

    async def _store(self, snapshot):
        """Make a snapshot durable. The node may die before that, or before it hears of it."""
        server = self._server
        await server.sleep(server.state_writer, server.flush_ms_max / 2)
        self.snapshot = snapshot
        await server.sleep(server.state_writer, server.flush_ms_max / 2)


class OrderedVolume(Volume):
    @property
    def owner(self):
        return self._server.node.apply_loop

    async def _catch_up_with(self, source):
        await self._replace(source.ordered.snapshot, "copied the state")


class SessionVolume(Volume):
    delivered: Vector  # What the node had when it started, and has handed to its log since.

    @property
    def owner(self):
        return self._server.node.session_apply_loop

    def sync(self, write):
        server, merged = self._server, saved_in(self.snapshot).vector
        for message in self.owner._syncing.messages:
            sender, count = message.sender, message.count
            detail = f"{server} has {self.delivered}, and delivers {message.clock}"
            require(count > self.delivered.get(sender, 0), "single delivery", detail)
            causes = message.clock | {sender: count - 1}
            require(covers(join(self.delivered, merged), causes), "causal order", detail)
            self.delivered[sender] = count
        return super().sync(write)

    async def _catch_up_with(self, source):
        theirs, merged = source.sessions.snapshot, MemorySnapshot()
        with self.owner.merging(self.snapshot) as merge:
            for table in "meta", "graves", "sessions":
                for key, row in theirs.scan(table, EVERYTHING, False, 1 << 30).items():
                    for changes in merge.feed(table, {key: row}):
                        merged = merged.with_changes(changes)
            for changes in merge.finish():
                merged = merged.with_changes(changes)
            await self._replace(merged, "merged the sessions")
