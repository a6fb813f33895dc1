"""Gather from every node its recent traffic, and the changes in the cluster that it has seen."""

from collections import defaultdict
from typing import NamedTuple

import msgspec

from kvstore.api import limits
from kvstore.node.activity import ActivityQuestion, decode_report
from kvstore.node.events import Event
from kvstore.service.context import RequestContext
from kvstore.service.core import Core, error_for
from kvstore.usage.traffic import Tally
from kvstore_cluster import levels
from kvstore_cluster.waiting import Failure

_SETTLE_MS = 300  # By this long after a second's end, every node has added it up.
_SAME_EVENT_MS = 2000  # Nodes notice a change within this long of each other.


class Sighting(NamedTuple):
    event: Event  # As it was first seen.
    seen_by: list[int]


class Activity(NamedTuple):
    nodes: list[int]  # Those that answered.
    missing: list[int]
    traffic: dict[int, dict[int, Tally]]  # By second, and then by node.
    events: list[Sighting]  # The oldest first.


class ActivityService:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._member = core.node.member

    async def gather(self, context: RequestContext, seconds: int) -> Activity:
        """It needs no majority. Until every member is upgraded, only this node answers."""
        member = self._member
        end = int((member.context.clock_ms - _SETTLE_MS) // 1000)
        question = msgspec.msgpack.encode(ActivityQuestion(end - seconds, end))
        if member.level < levels.NEWEST:
            answers = {member.id: member.polls.answer(question)}
        else:
            answers = await self._core.start(member.polls.ask, question, context.deadline_ms)
        if isinstance(answers, Failure):
            raise error_for(answers)
        self._core.check_token(context)
        traffic: dict[int, dict[int, Tally]] = defaultdict(dict)
        events = []
        for node, answer in sorted(answers.items()):
            report = decode_report(answer)
            events += [(event, node) for event in report.events]
            for second, tally in report.traffic.items():
                traffic[second][node] = tally
        missing = [node for node in member.peers if node not in answers]
        return Activity(sorted(answers), missing, traffic, _merge(events))


def _merge(events: list[tuple[Event, int]]) -> list[Sighting]:
    """List once what several nodes saw. A primary is elected only once in an epoch, however late
    a node learns of it."""
    merged: list[Sighting] = []
    latest: dict[object, Sighting] = {}
    for event, node in sorted(events, key=lambda it: it[0].clock_ms):
        what = event.kind, event.node, event.epoch
        known = latest.get(what)
        if known and (
            event.kind == "primary"
            or (
                node not in known.seen_by and event.clock_ms - known.event.clock_ms < _SAME_EVENT_MS
            )
        ):
            known.seen_by[:] = sorted({*known.seen_by, node})
        else:
            latest[what] = Sighting(event, [node])
            merged.append(latest[what])
    return merged[-limits.ACTIVITY_EVENTS_MAX :]
