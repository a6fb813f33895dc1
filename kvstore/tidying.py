"""The primary proposes the trimming of history and outcomes, so that users never have to."""

from cluster.clocks import hybrid
from cluster.member import Member
from cluster.waiting import Failure
from kvstore.api.limits import MIB
from kvstore.policy import Policy
from kvstore.state.machine import Machine, Tidy, encode_command

_PAUSE_MS = 250  # Between looks that find nothing to do.
_SLACK_MS = 1000  # Work waits this long, so that one command does a second's worth.
_TIMEOUT_MS = 10_000


class Tidier:
    def __init__(self, member: Member, policy: Policy) -> None:
        self._member = member
        self._policy = policy
        self._look_at_ms = 0.0

    def advance(self, machine: Machine) -> None:
        member, policy = self._member, self._policy
        now_ms = member.local.now_ms
        if now_ms < self._look_at_ms or not member.leading:
            return
        self._look_at_ms = now_ms + _PAUSE_MS
        horizon_ms = max(0, member.local.wall_ms - policy.history_ms)
        oldest = machine.keys.oldest_above_floor()
        if (
            machine.keys.counters.history_bytes > policy.history_bytes_max
            or (oldest and oldest.hlc < hybrid.at(horizon_ms - _SLACK_MS))
            or machine.outcomes.any_expired(member.time_ms - _SLACK_MS)
        ):
            slack_bytes = min(policy.history_bytes_max // 16, MIB)
            tidy = Tidy(hybrid.at(horizon_ms), policy.history_bytes_max - slack_bytes)
            self._look_at_ms = deadline_ms = now_ms + _TIMEOUT_MS
            member.forwarder.submit(encode_command(tidy), deadline_ms, self)

    def set_result(self, result: object) -> None:
        failed = isinstance(result, Failure)
        self._look_at_ms = self._member.local.now_ms + (_PAUSE_MS if failed else 0)
