"""The primary slews toward Berkeley's average, and every other node slews toward the primary.

The primary and each replica poll each other every P = 200 ms, which is a round here. No clock is
stepped once it is set, so a replica can trail by what the primary slews, at s = 1 ms a second,
in the two rounds that the news takes.

Promises: clocks that agree with each other and do not jump.
Assumes: most clocks are about right. Node 1 is the primary.
From: Berkeley's average, and NTP's choice of the quickest of 8 exchanges. This runs
`cluster/clocks/discipline.py`, the cluster's clock.
"""

from msgspec import convert

from bench.lab.algorithm import Algorithm
from bench.lab.clocks import trial
from bench.lab.findings import Findings
from bench.lab.member import TUNING, founded_log
from bench.lab.world import World
from kvstore_cluster.clocks.discipline import LEADING_SLEW, POLL_MS, Discipline
from kvstore_cluster.context import Context, InitialPeers
from kvstore_cluster.messages import AskTime, TellTime


class Disciplined(trial.Timekeeper):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        addresses = dict.fromkeys(world.ids, "")
        self.context = Context(
            founded_log(node, addresses), InitialPeers(addresses), TUNING, world.random
        )
        self.discipline = Discipline(self.context, ntp=None)

    @property
    def time_ms(self) -> float:
        self.advance()
        return self.context.clock_ms

    def poll(self) -> None:
        self.advance()
        self.discipline.on_tick(primary=1, in_touch=set(self.others))
        self.advance()

    def on_time(self, sender: int, fields: object) -> None:
        self.discipline.inbox.append((sender, convert(fields, AskTime | TellTime)))
        self.advance()

    on_ask = on_tell = on_time

    def advance(self) -> None:
        self.context.set_time(self.raw_ms, wall_ms=self.raw_ms)
        self.discipline.advance()
        for node, envelope in self.context.outbox:
            message = envelope.message
            self.send(node, "ask" if isinstance(message, AskTime) else "tell", message)
        self.context.outbox.clear()


def bound(found: Findings) -> float:
    oldest = (trial.MEMORY + 2) * POLL_MS / trial.PERIOD_MS
    return trial.reading_ms(found) + trial.drift_ms(found, oldest) + 2 * LEADING_SLEW * POLL_MS


def run(world: World) -> None:
    nodes = [Disciplined(world, node) for node in world.ids]

    def begin_round() -> None:
        for node in nodes:
            node.poll()

    trial.trial(world, nodes, begin_round, bound, POLL_MS)


ALGORITHM = Algorithm(
    "Our clock",
    run,
    [trial.at_most("(j+a)/2 + 2r·10P + 2sP", bound), trial.per_follower(4)],
    trial.FAULTS,
    shipped=True,
)
