"""Take the leader away, and see whom the rest settle on."""

from collections.abc import Callable, Collection, Sequence

from bench.lab.algorithm import Fault
from bench.lab.world import Peer, World

ONE_LEADER, AGREEMENT = "one leader", "agreement on the best"
PARTITION = Fault("The leader is cut off with a minority.")
SPLIT = PARTITION._replace(breaks=[ONE_LEADER])

_LAST_WORDS_MS = 3  # Answers that are still owed once all agree are counted too.


class Elector(Peer):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.leader: int | None = world.n
        self.merit: float = node  # The best node is the one with the most.

    def notice(self) -> None:
        """The leader has stopped answering."""
        raise NotImplementedError

    def follow(self, leader: int | None) -> None:
        if leader != self.leader and leader is not None:
            self.mark("leads" if leader == self.id else f"for {leader}")
        self.leader = leader


def trial(
    world: World,
    nodes: Sequence[Elector],
    noticing: Callable[[Sequence[Elector]], Sequence[Elector]] = lambda side: side[:1],
    kinds: Collection[str] | None = None,
) -> None:
    """Only messages of these `kinds` are counted, if any are named."""
    side = nodes[: world.n // 2 + 1] if world.fault == "partition" else nodes[:-1]
    best, began_ms = max(side, key=lambda node: node.merit).id, world.now_ms
    with world.filming(), world.counting("election") as sent:
        if world.fault == "partition":
            world.network.isolate(*(node.id for node in side))
        else:
            nodes[-1].crash(silently=False)
        for node in noticing(side):
            node.notice()
        world.run_until(lambda: all(node.leader == best for node in side), 2000)
        took_ms = world.now_ms - began_ms
        world.run_for(_LAST_WORDS_MS)
    messages = sum(sent[kind] for kind in kinds or sent)
    world.found.figures |= {"messages": messages, "ms until agreed": took_ms}
    world.run_for(1000 if world.fault else 10)
    leaders = [node.id for node in nodes if node.alive and node.leader == node.id]
    world.found.check(ONE_LEADER, len(leaders) <= 1, f"nodes {leaders} all lead")
    for node in side:
        evidence = f"node {node.id} follows {node.leader}, and the best is {best}"
        world.found.check(AGREEMENT, node.leader == best, evidence)
