"""Hold messages back until their causes have been delivered."""

from kvstore_cluster.clocks.vector import Vector, join
from kvstore_cluster.messages import Stamped


class HoldBack:
    def __init__(self, vector: Vector, bytes_max: int) -> None:
        self.vector = dict(vector)  # What has been let through.
        self.ready: list[Stamped] = []  # Let through, in order, and not yet taken.
        self._held: dict[int, dict[int, Stamped]] = {}  # By sender and count.
        self._bytes = 0
        self._bytes_max = bytes_max

    def __len__(self) -> int:
        return sum(map(len, self._held.values()))

    def has(self, message: Stamped) -> bool:
        sender, count = message.sender, message.count
        return count <= self.vector.get(sender, 0) or count in self._held.get(sender, ())

    def held(self) -> list[Stamped]:
        return [message for queue in self._held.values() for message in queue.values()]

    def next_after(self, durable: Vector) -> list[int]:
        """The slots whose next message after that vector is here."""
        through = [slot for slot, count in self.vector.items() if count > durable.get(slot, 0)]
        held = [slot for slot, queue in self._held.items() if durable.get(slot, 0) + 1 in queue]
        return through + held

    def received(self) -> tuple[Vector, list[tuple[int, int]]]:
        return dict(self.vector), [(message.sender, message.count) for message in self.held()]

    def stamp(self, sender: int, payload: bytes) -> Stamped:
        """Make this node's next message. It follows all that was let through."""
        clock = self.vector | {sender: self.vector.get(sender, 0) + 1}
        self._let_through(message := Stamped(sender, clock, payload))
        return message

    def take_ready(self) -> list[Stamped]:
        ready, self.ready = self.ready, []
        return ready

    def offer(self, message: Stamped) -> None:
        sender, count = message.sender, message.count
        if self.has(message):
            return
        if self._is_deliverable(message):
            self._let_through(message)
            self._release()
        elif self._bytes < self._bytes_max:  # Or else it is dropped, and will be sent again.
            self._held.setdefault(sender, {})[count] = message
            self._bytes += len(message.payload)

    def skip_to(self, vector: Vector) -> None:
        """Count messages whose effects came some other way."""
        self.vector = join(self.vector, vector)
        held = self.held()
        self.drop_held()
        for message in held:
            self.offer(message)

    def drop_held(self) -> None:
        """Always safe: whoever has delivered a message sends it again."""
        self._held, self._bytes = {}, 0

    def _is_deliverable(self, message: Stamped) -> bool:
        have = self.vector.get
        return all(
            count == have(slot, 0) + 1 if slot == message.sender else count <= have(slot, 0)
            for slot, count in message.clock.items()
        )

    def _let_through(self, message: Stamped) -> None:
        self.vector[message.sender] = message.count
        self.ready.append(message)

    def _release(self) -> None:
        progress = bool(self._held)
        while progress:
            progress = False
            for sender, queue in list(self._held.items()):
                while (
                    message := queue.get(self.vector.get(sender, 0) + 1)
                ) and self._is_deliverable(message):
                    del queue[message.count]
                    self._bytes -= len(message.payload)
                    self._let_through(message)
                    progress = True
                if not queue:
                    del self._held[sender]
