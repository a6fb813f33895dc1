"""Run clients' transactions against each other, and replay the committed ones one at a time."""

from collections.abc import Callable

from bench.lab.algorithm import Algorithm, Drawn, Fault, Formula
from bench.lab.concurrency.client import Aborted, Attempt, Client, Strategy
from bench.lab.concurrency.server import Server
from bench.lab.world import World

SERIALIZABLE, PROGRESS = "serializable", "progress"
COMMITS, ABORTS, DEADLOCKS = "commits, %", "aborts, %", "deadlocks, %"
RATE, WAITING = "commits a second", "waiting, ms an attempt"
NO_ABORTS = Formula(ABORTS, "0", lambda found: 0)
NO_DEADLOCKS = Formula(DEADLOCKS, "0", lambda found: 0)
NO_WAITING = Formula(WAITING, "0", lambda found: 0)
ONLY_DEADLOCKS = Formula(ABORTS, "the deadlocks", lambda found: found.figures[DEADLOCKS])

_ALL_END = Formula(COMMITS, "100 - aborts", lambda found: 100 - found.figures[ABORTS])
_FAULTS = {
    "hot": Fault("There are only six keys."),
    "crash": Fault("A client dies in its first transaction."),
}
_KEYS, _HOT_KEYS = 64, 6
_ATTEMPTS = 6
_FILMED_MS = 32
_DRAWN = Drawn(seed=22, fault="hot")  # A run in which all six act differently.


def algorithm(title: str, run: Callable[[World], None], *formulas: Formula) -> Algorithm:
    return Algorithm(title, run, [_ALL_END, *formulas], _FAULTS, shipped=True, drawn=_DRAWN)


def trial(world: World, strategy: Strategy) -> None:
    server, clients = Server(world), [Client(world, node, "client") for node in world.ids]
    keys = [b"%d" % key for key in range(_HOT_KEYS if world.fault == "hot" else _KEYS)]
    attempts, began_ms = list[Attempt](), world.now_ms
    open_since_ms: dict[Client, float] = {}

    async def work(client: Client) -> None:
        # Drawn before anything is sent, so that every strategy gets the same transactions.
        plans = [world.random.sample(keys, 3) for _ in range(_ATTEMPTS)]
        await client.process.sleep(world.random.uniform(0, 4))
        for number, (consulted, *changed) in enumerate(plans):
            attempt = Attempt(client, strategy, f"{client.id}.{number}", consulted, changed)
            attempts.append(attempt)
            open_since_ms[client], outcome = world.now_ms, "commits"
            try:
                await attempt.run()
            except Aborted as error:
                outcome = str(error)
            client.mark(outcome, open_since_ms.pop(client))

    with world.counting("work") as sent:
        tasks = {client: client.process.spawn(work(client)) for client in clients}
        if world.fault == "crash":
            clients[-1].after(6, clients[-1].crash)
        with world.filming():
            world.run_for(_FILMED_MS)
            for client, since_ms in open_since_ms.items():
                client.mark("still open", since_ms)
        ended = world.run_until(
            lambda: all(t.done or not c.alive for c, t in tasks.items()), 60_000
        )
    world.found.check(PROGRESS, ended, "some client still waits after a minute")
    world.found.figures |= {
        COMMITS: 100 * sent["committed"] / len(attempts),
        ABORTS: 100 * (sent["conflict"] + sent["deadlock"]) / len(attempts),
        DEADLOCKS: 100 * sent["deadlock"] / len(attempts),
        WAITING: server.waited_ms / len(attempts),
        RATE: 1000 * sent["committed"] / (world.now_ms - began_ms),
    }
    _replay(world, [attempt for attempt in attempts if attempt.revision])


def _replay(world: World, committed: list[Attempt]) -> None:
    writers: dict[bytes, str] = {}
    for attempt in sorted(committed, key=lambda attempt: attempt.revision):
        due = {key: writers.get(key) for key in attempt.seen}
        evidence = f"{attempt.name} read {attempt.seen}; in its turn it would read {due}"
        world.found.check(SERIALIZABLE, attempt.seen == due, evidence)
        writers |= dict.fromkeys(attempt.changed, attempt.name)
