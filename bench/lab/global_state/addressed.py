"""Messages for one node, sent over the store's multicast so that its snapshots record them."""

from collections.abc import Iterator

from msgspec import msgpack

from bench.lab.member import StoreMember
from bench.lab.world import World
from kvstore_cluster.clocks.vector import covers
from kvstore_cluster.messages import Stamped
from kvstore_cluster.snapshot import Cut


class Addressed(StoreMember):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.seen: dict[tuple[int, int], tuple[int, int]] = {}  # By sender and count.

    def post(self, node: int, number: int) -> None:
        self.send_causal(msgpack.encode((node, number)))

    def on_post(self, number: int) -> None:
        raise NotImplementedError

    def on_causal(self, message: Stamped) -> None:
        node, number = self.seen[message.sender, message.count] = msgpack.decode(message.payload)
        if node == self.id:
            self.on_post(number)

    def in_flight(self, cut: Cut) -> Iterator[int]:
        """What a node had recorded in a channel, or held back, that was meant for it."""
        for node, record in cut.records.items():
            for names in (record.received[1], *record.channels.values()):
                posts = (self.seen[name] for name in names)
                yield from (number for receiver, number in posts if receiver == node)

    async def cut(self) -> tuple[list[int], list[int]]:
        """Each node's recorded state, and the numbers in flight."""
        cut = await self.snapshot()
        # A record only names messages. Any that is still on its way here is needed to read it.
        sent = {node: record.vector.get(node, 0) for node, record in cut.records.items()}
        await self.world.scheduler.when(lambda: covers(self.member.causal.vector, sent))
        return [record.index for record in cut.records.values()], list(self.in_flight(cut))
