"""Gather from every node what is busiest, as far as the caller may see it."""

from collections import defaultdict
from typing import NamedTuple

import msgspec

from kvstore.service.context import RequestContext
from kvstore.service.core import Core, error_for
from kvstore.usage.sampler import Measure, Name, Question, decode_report
from kvstore_cluster.waiting import Failure

_PER_SECOND = Measure.OPERATIONS, Measure.REFUSED, Measure.READS, Measure.WRITES


class Activity(NamedTuple):
    nodes: list[int]  # Those that answered.
    missing: list[int]
    figures: dict[Measure, dict[Name, float]]  # Operations are per second, and the others totals.


class TopService:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._member = core.node.member

    async def gather(self, context: RequestContext, seconds: int) -> Activity:
        """It needs no majority, so it still works when the cluster does not."""
        core, caller = self._core, context.caller
        await core.meter.admit(context, "a request for the busiest keys")
        core.require_level("`top`")
        question = Question(seconds, caller.readable_prefixes, None if caller.admin else caller.id)
        encoded = msgspec.msgpack.encode(question)
        answers = await core.start(self._member.polls.ask, encoded, context.deadline_ms)
        if isinstance(answers, Failure):
            raise error_for(answers)
        core.check_token(context)
        figures: dict[Measure, dict[Name, float]] = {it: defaultdict(float) for it in Measure}
        for report in map(decode_report, answers.values()):
            for measure, table in report.tables.items():
                divisor = max(report.seconds, 1) if measure in _PER_SECOND else 1
                for name, amount in table.items():
                    figures[measure][name] += amount / divisor
        missing = [node for node in self._member.peers if node not in answers]
        return Activity(sorted(answers), missing, figures)
