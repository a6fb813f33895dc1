"""Send the bulk of a large message to the peers before the message is stamped.

No message can pass an earlier one from the same node, so a stamped message must not spend seconds
on a slow link. The end of its payload therefore goes first, while other messages are stamped, and
its `Gossip` only names that end. A peer that lacks it drops the gossip, and is sent the message
whole, as after any other loss. `total_order.preloads` does the same for the log.
"""

from msgspec.structs import replace

from kvstore_cluster.context import Context
from kvstore_cluster.lanes import LEVEL, SESSION_PRELOADS, Parcel
from kvstore_cluster.messages import Gossip, SessionPreload
from kvstore_cluster.preloaded import Item, Preloaded


class Preloads:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._number = context.run >> 1  # So that an end from an earlier run fits nothing.
        self._sent = context.per_peer("session preloads sent", Preloaded[int])
        self._received = context.per_peer("session preloads received", Preloaded[int])

    def send(self, nodes: list[int], end: bytes) -> dict[int, Parcel]:
        """Returns the parcels by node. A node that is far behind on the messages gets none."""
        context, parcels = self._context, {}
        self._number += 1
        message = SessionPreload(self._number, end)
        for node in nodes if context.level >= LEVEL else ():
            sent = self._sent[node]
            if sent.size > 2 * context.timers.window_bytes_max:
                continue
            if parcel := context.lanes.send(node, message, len(end), SESSION_PRELOADS):
                sent.add(self._number, Item(end, context.awake_ms, parcel))
                parcels[node] = parcel
        return parcels

    def abridge(self, node: int, gossip: Gossip) -> Parcel | None:
        """Cut off the ends that the node was sent. Returns a parcel that must leave first."""
        sent, parcel = self._sent[node], None
        for position, message in enumerate(gossip.messages) if sent.size else ():
            payload, ends = message.payload, sent.items.items()
            if number := next((n for n, it in ends if payload.endswith(it.data)), None):
                end, _, parcel = sent.pop(number)
                gossip.messages[position] = replace(message, payload=payload[: -len(end)])
                gossip.ends += ((position, number),)
        return parcel if parcel and parcel.is_queued else None

    def on_preload(self, node: int, message: SessionPreload) -> None:
        self._received[node].add(message.number, Item(message.end, self._context.awake_ms))

    def restore(self, node: int, gossip: Gossip) -> bool:
        """Put the ends back on its messages. Returns whether all were here."""
        for position, number in gossip.ends:
            received = self._received[node]
            if number not in received.items or not 0 <= position < len(gossip.messages):
                return False
            gossip.messages[position].payload += received.pop(number).data
        return True

    def disconnected(self, node: int) -> None:
        self._sent[node], self._received[node] = Preloaded(), Preloaded()

    def on_tick(self) -> None:
        for ends in (*self._sent.values(), *self._received.values()):
            ends.trim(self._context.awake_ms)
