"""Poll a server one stratum nearer the reference, and trust the quickest of the last 8 exchanges.

A quick exchange leaves little room for the two ways to differ, which tames jitter. But the quickest
may be 8 polls old, and nothing can reveal a lasting asymmetry. Errors add up, stratum by stratum.

Promises: an estimate of node 1's time, and an interval that holds the truth.
Assumes: clocks' rates differ by at most 300 ppm. A full NTP daemon also learns its clock's rate.
From: Mills, RFC 5905. The client is `cluster/clocks/ntp.py`, as with `--ntp`; the store has no
server, so that half is the lab's.
"""

import math

from bench.lab.algorithm import Algorithm, Drawn
from bench.lab.clocks import trial
from bench.lab.clocks.trial import MEMORY, PERIOD_MS, Timekeeper, depth
from bench.lab.findings import Findings
from bench.lab.world import World
from kvstore_cluster.clocks.estimates import Estimate
from kvstore_cluster.clocks.ntp import PACKET, UNIX_EPOCH_S, NtpClient

SERVER_FLAGS = 4 << 3 | 4  # Version 4, and the mode of a server.
PRECISION = -20  # As a power of two, in seconds.


class NtpNode(Timekeeper):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.client = NtpClient(["parent"], PERIOD_MS, world.random)

    @property
    def estimate(self) -> Estimate | None:
        return Estimate(0, 0, self.raw_ms) if self.id == 1 else self.client.estimate(self.raw_ms)

    def poll(self) -> None:
        self.send(self.id // 2, "request", self.client.request("parent", self.raw_ms))

    def on_request(self, sender: int, request: bytes) -> None:
        if not (estimate := self.estimate):
            return  # It has no time to give yet.
        now = round(self.time_ms / 1000 * 2**32) + (UNIX_EPOCH_S << 32)
        dispersion = math.ceil(estimate.error_ms / 1000 * 2**16)
        header = SERVER_FLAGS, depth(self.id) + 1, 0, PRECISION, 0, dispersion, b"LAB "
        origin = PACKET.unpack(request)[-1]
        self.send(sender, "answer", PACKET.pack(*header, now, origin, now, now))

    def on_answer(self, sender: int, answer: bytes) -> None:
        self.client.on_packet("parent", answer, self.raw_ms)
        if estimate := self.estimate:
            self.offset_ms = estimate.offset_ms
            self.mark(f"stratum {depth(self.id) + 1}")


def bound(found: Findings) -> float:
    return depth(found.n) * (trial.reading_ms(found) + trial.drift_ms(found, MEMORY))


def run(world: World) -> None:
    nodes = [NtpNode(world, node) for node in world.ids]

    def begin_round() -> None:
        for node in nodes[1:]:
            node.after(4 * (depth(node.id) - 1), node.poll)

    trial.trial(world, nodes, begin_round, bound)
    world.found.figures["d"] = depth(world.n)
    for node in nodes:
        off_ms, estimate = abs(node.time_ms - nodes[0].time_ms), node.estimate
        evidence = f"node {node.id} is {off_ms:.2f} ms out, and believes {estimate}"
        world.found.check(trial.HONEST, estimate and off_ms <= estimate.error_ms, evidence)


ALGORITHM = Algorithm(
    "NTP with strata",
    run,
    [trial.at_most("d((j+a)/2 + 2r·8T)", bound), trial.per_follower(2)],
    trial.FAULTS,
    shipped=True,
    drawn=Drawn(n=4),
)
