"""What a node tells the others of its recent traffic, its busiest keys and its events."""

import msgspec
from msgspec import Struct

from kvstore.node.events import Event, EventLog
from kvstore.usage.sampler import Question, Sampler
from kvstore.usage.traffic import Tally, TrafficLog


class ActivityQuestion(Struct, array_like=True, tag="activity"):
    start: int  # This and the next are Unix seconds. The end is not included.
    end: int


class ActivityReport(Struct, array_like=True):
    traffic: dict[int, Tally]
    events: list[Event]


decode_report = msgspec.msgpack.Decoder(ActivityReport).decode
_decode_question = msgspec.msgpack.Decoder(Question | ActivityQuestion).decode


def answer(sampler: Sampler, traffic: TrafficLog, log: EventLog, encoded_question: bytes) -> bytes:
    question = _decode_question(encoded_question)
    if isinstance(question, Question):
        return msgspec.msgpack.encode(sampler.answer(question))
    tallies = traffic.between(question.start, question.end)
    return msgspec.msgpack.encode(ActivityReport(tallies, list(log.events)))
