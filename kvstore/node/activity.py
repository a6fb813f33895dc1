"""What a node tells the others of its recent traffic and of the events that it has seen."""

import msgspec
from msgspec import Struct

from kvstore.node.events import Event
from kvstore.usage.traffic import Tally


class ActivityQuestion(Struct, array_like=True, tag="activity"):
    start: int  # This and the next are Unix seconds. The end is not included.
    end: int


class ActivityReport(Struct, array_like=True):
    traffic: dict[int, Tally]
    events: list[Event]


decode_report = msgspec.msgpack.Decoder(ActivityReport).decode
