"""One machine that runs a production `Node`: what `kvstore.server` is in real life."""

from random import Random

import msgspec

from kvstore.node.node import Node
from kvstore.service.service import Service
from kvstore_cluster import levels
from kvstore_cluster.context import InitialPeers
from kvstore_cluster.membership.peers import Evicted
from kvstore_cluster.messages import Envelope
from kvstore_cluster.sim.disk import PowerCut
from kvstore_cluster.sim.network import Packet
from kvstore_cluster.sim.scheduler import Clock, Process
from tests.simulation.requests import Requests
from tests.simulation.volume import OrderedVolume, SessionVolume

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Envelope).decode


class Server(Requests):
    def __init__(self, sim, node_id, peers=None):
        """With no `peers` it is started as by `--join`."""
        self.sim = sim
        self.id = node_id
        addresses = {node: f"sim:{node}" for node in (node_id, *(peers or ()))}
        self.initial_peers = InitialPeers.of_flags(addresses, joins=peers is None)
        self.read_only = False
        self.dismissed = False  # Whether its removal has been asked for.
        self.clock = Clock(sim.scheduler)
        self.ordered, self.sessions = OrderedVolume(self), SessionVolume(self)
        self.sync_ms_max = 2  # At 0 the log is synced in place, as on a very quick disk.
        self.flush_ms_max = 10
        self.has_room = True
        self.level_max = levels.NEWEST  # With a lower one, it stands for an older release.
        self.format = levels.FIRST
        self.time_servers = None  # As with --ntp.
        self.node = None  # While it is down.
        self.notes = []

    def __repr__(self):
        return f"node {self.id}"

    @property
    def up(self):
        return self.node is not None

    @property
    def peers(self):
        return [server.id for server in self.sim if server is not self]

    @property
    def member(self):
        return self.node.member

    @property
    def epoch(self):
        return self.member.log.hard_state.epoch

    @property
    def leading(self):
        return self.up and self.member.leading is not None

    # Starting and stopping.

    def start(self):
        assert not self.up
        # Each of the three can be paused alone: a frozen node, a hung log, a hung state.
        self.process, self.log_thread, self.state_writer = self._processes = [
            Process(self.sim.scheduler, self._on_error) for _ in range(3)
        ]
        self.clock.monotonic_offset_ms = self.sim.random.uniform(0, 1e7)
        self._requests = {}  # Each open one, with what its client concludes if we die.
        self._awake = self.ordered.fetching = self.sessions.fetching = False
        self.note("starting")
        self.process.run(self._boot)

    def kill(self):
        """End the process. What it wrote stays in the page cache, still unsynced."""
        self._stop("killed", silently=False)

    def cut_power(self):
        self._stop("lost power", silently=True)
        for volume in self.ordered, self.sessions:
            volume.files.lose_power(self.sim.random)
            volume.progress_file.lose_power(self.sim.random)

    def wipe(self):
        self._stop("lost its disk", silently=True)
        self.sim.disks_lost += 1
        self.ordered, self.sessions = OrderedVolume(self), SessionVolume(self)

    def set_files_aside(self, keep_sessions=False):
        """As on finding damage: it keeps what it knew of its cluster, and sound sessions."""
        log = self.member.log
        self.initial_peers = self.initial_peers.back_to(
            log.hard_state.cluster, log.membership.addresses
        )
        if keep_sessions:
            self.kill()
            self.ordered = OrderedVolume(self)
        else:
            self.wipe()

    def shut_down(self):
        """As on SIGTERM: hand the role over, finish the open requests, and exit."""

        async def leave():
            when, member, requests = self.sim.scheduler.when, self.member, self._requests
            member.start_leaving()
            await when(lambda: not member.is_needed_for_handover(), 4 * self.sim.timers.timeout_ms)
            await when(lambda: not requests, self.sim.timers.timeout_ms)
            self._stop("shut down", silently=False)

        self.process.spawn(leave())

    def _boot(self):
        sim = self.sim
        random = Random(sim.random.getrandbits(64))
        volumes = self.ordered, self.sessions
        ntp = self.time_servers and self.time_servers.follow(self, random)
        self.node = Node(
            self.id,
            self.initial_peers,
            *volumes,
            self,
            random,
            sim.timers,
            sim.storage,
            ntp,
            level_max=self.level_max,
        )
        self.service = Service(self.node, self)
        self.sessions.delivered = dict(self.member.causal.vector)
        if sim.archive:
            sim.archive.attach(self)
        sim.network.attach(self.id, self)
        self._tick()

    def _stop(self, why, silently):
        self.note(why)
        for process in self._processes:
            process.kill()
        if self.up:
            self.node = None
            self.sim.network.detach(self.id, silently=silently)
            for request, failure in self._requests.items():
                request.set_result(failure)

    def _on_error(self, error):
        if isinstance(error, PowerCut):
            self.cut_power()
        elif isinstance(error, OSError) or (isinstance(error, Evicted) and self.dismissed):
            self._stop(f"stopping: {error}", silently=False)
        else:
            self._stop(f"stopping: {error!r}", silently=False)
            raise error

    # What the service asks of its runner.

    def now_ms(self):
        return self.clock.monotonic_ms

    def peer_addresses(self):
        return self.member.log.membership.addresses

    # What the network reports.

    def on_packet(self, packet):
        def receive():
            envelope = _decode(packet.data)
            if self.sim.tracing:
                self.sim.record(
                    f"{packet.sender} -> {self.id}: e{envelope.epoch} {envelope.message}"
                )
            self.member.detector.heard(packet.sender)
            self.member.receive(packet.sender, envelope)

        self.report(receive)

    def on_disconnected(self, node):
        self.report(lambda: self.member.disconnected(node))

    # What the node asks of its host.

    def send(self, messages):
        for node, envelope in messages:
            kind = type(envelope.message).__name__
            self.sim.network.send(Packet(self.id, node, kind, _encode(envelope)))

    def note(self, line):
        self.notes.append(line)
        self.sim.record(f"{self}: {line}")

    def raise_format(self, level):
        self.format = level

    # The event loop.

    def sleep(self, process, ms_max):
        return process.sleep(self.sim.random.random() * ms_max)

    def report(self, event):
        self.process.run(event)
        self.wake()

    def _tick(self):
        self.member.set_disk_quick(not self.sync_ms_max)
        self.member.update_node_info(has_room=self.has_room)
        self.wake()
        self.process.after(self.sim.timers.tick_ms, self._tick)

    def wake(self):
        if not self._awake:
            self._awake = True
            self.process.after(self.sim.random.random() * 0.2, self._advance)

    def _advance(self):
        self._awake = False
        try:
            more = self.node.advance(self.clock.monotonic_ms, self.clock.wall_ms)
        except (PowerCut, OSError):
            self.sim.referee.observe(self)  # It may have announced a commit first.
            raise
        self.sim.referee.observe(self)
        if more:
            self.wake()
        elif self.member.wants_soon_timer:
            self.member.on_soon_timer()
            self.process.after(self.sim.timers.soon_ms, self.wake)
