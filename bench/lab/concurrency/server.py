"""A whole store node, alone in its cluster, that takes transactions' steps over the network."""

import math
from random import Random

import orjson

from bench.lab.no_rows import NoRows
from bench.lab.world import Peer, World
from kvstore.frontends.rest.encoding import to_json
from kvstore.node.node import Node
from kvstore.storage.settings import StorageSettings
from kvstore.storage.tables import Changes
from kvstore.storage.wal import Write
from kvstore.transactions.calls import decode_reply
from kvstore_cluster.context import InitialPeers
from kvstore_cluster.messages import Envelope
from kvstore_cluster.sim.disk import Disk, SimulatedProgressFile
from kvstore_cluster.sim.scheduler import Clock, Future
from kvstore_cluster.timers import Timers

SERVER = 0
_TUNING = Timers(timeout_ms=60_000)  # So that no run lasts long enough to miss a flush.
_STEP_MS_MAX = 30_000


class _Volume:
    """Syncs take no time, and the state never leaves the overlay in memory."""

    def __init__(self) -> None:
        self.files, self.snapshot = Disk(), NoRows()
        self.progress_file = SimulatedProgressFile()

    def sync(self, write: Write) -> bool:
        write.write()
        write.sync()
        return True

    def flush(self, changes: Changes) -> None:
        pass

    def fetch_state(self, node: int) -> None:
        raise AssertionError("a lone node has nobody to copy")


class _NoPeers:
    def send(self, messages: list[tuple[int, Envelope]]) -> None:
        raise AssertionError("a lone node has nobody to tell")

    def raise_format(self, level: int) -> None:
        pass

    def note(self, line: str) -> None:
        pass


class Server(Peer):
    """A reply's kind is `ok`, `committed`, or its error's code. So the network counts outcomes."""

    def __init__(self, world: World) -> None:
        super().__init__(world, SERVER, "store")
        self.waited_ms = 0.0
        self._clock = Clock(world.scheduler)
        random, volumes = Random(world.random.getrandbits(64)), (_Volume(), _Volume())
        self._node = Node(
            1, InitialPeers({1: ""}), *volumes, _NoPeers(), random, _TUNING, StorageSettings()
        )
        self._tick()
        world.run_until(lambda: self._node.member.applied > 1, math.inf)

    def on_step(self, sender: int, call: bytes) -> None:
        self.process.spawn(self._serve(sender, call))
        self._advance()

    on_begin = on_read = on_write = on_commit = on_step

    async def _serve(self, client: int, call: bytes) -> None:
        came_ms, answer = self.world.now_ms, Future[bytes]()
        self._node.member.primary_calls.call(call, came_ms + _STEP_MS_MAX, answer)
        body = orjson.loads(to_json(decode_reply(await answer).unpack()))
        self.waited_ms += self.world.now_ms - came_ms
        kind = body["error"]["code"] if "error" in body else "ok"
        self.send(client, "committed" if body.get("committed") else kind, body)

    def _advance(self) -> None:
        while self._node.advance(self._clock.monotonic_ms, self._clock.wall_ms):
            pass

    def _tick(self) -> None:
        self._advance()
        self.after(_TUNING.tick_ms, self._tick)
