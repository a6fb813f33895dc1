"""Take snapshots until one shows every node idle and every channel empty.

A job keeps a node busy for a moment, and may then start jobs elsewhere. So all nodes can be idle
while the work goes on, in a channel. Once ended it stays ended, so a cut that shows it is right.

Promises: the end is never declared while a job runs or is in flight, and is declared in time.
Assumes: only a message can make an idle node busy.
From: Chandy and Lamport's detection of stable properties, 1985, on `cluster/snapshot.py`.
"""

from functools import partial

from bench.lab.algorithm import Algorithm, Fault, Formula
from bench.lab.global_state.addressed import Addressed
from bench.lab.global_state.trial import REORDER
from bench.lab.member import start
from bench.lab.world import World

NEVER_EARLY = "never declared early"
JOBS = 5


class Worker(Addressed):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.running = self.finished = 0
        self.record_with(lambda: self.running)

    def on_post(self, number: int) -> None:
        """Start a job, which stands for that many: itself, and those that it will start."""
        self.running += 1
        finish = partial(self.finish, number - 1, self.world.now_ms)
        self.after(self.world.random.uniform(0.2, 1), finish)

    def finish(self, left: int, began_ms: float) -> None:
        random = self.world.random
        share = random.randint(0, left // 2)
        for jobs in filter(None, (share, left - share)):
            self.post(random.choice(self.others), jobs)
        self.running -= 1
        self.finished += 1
        self.mark("job", began_ms)

    async def await_the_end(self) -> None:
        while True:
            running, in_flight = await self.cut()
            if not any(running) and (not in_flight or self.world.fault == "no-channels"):
                self.mark("ended")
                return


def run(world: World) -> None:
    workers, found = start(world, Worker), world.found
    world.spoil_network()
    with world.filming(), world.counting("detection") as sent:
        workers[0].post(2, JOBS)
        world.run_for(world.random.uniform(0, 2))
        world.wait(workers[0].process.spawn(workers[0].await_the_end()))
    done = sum(worker.finished for worker in workers)
    found.check(NEVER_EARLY, done == JOBS, f"only {done} of {JOBS} jobs were done")
    found.figures |= {"S, snapshots": sent["Report"] / (world.n - 1), "markers": sent["Marker"]}


ALGORITHM = Algorithm(
    "Termination detection",
    run,
    [Formula("markers", "S·N(N-1)", lambda it: it.figures["S, snapshots"] * it.n * (it.n - 1))],
    {
        "reorder": REORDER,
        "no-channels": Fault("The detector looks at the nodes alone.", [NEVER_EARLY]),
    },
)
