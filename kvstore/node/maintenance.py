"""What the primary proposes by itself: expiry, and the trimming of history and outcomes."""

from collections.abc import Callable

from kvstore.api.limits import MIB
from kvstore.state import lease_commands
from kvstore.state.machine import Trim, encode_command
from kvstore.state.state import State
from kvstore.storage.settings import StorageSettings
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.member import Member
from kvstore_cluster.waiting import Failure

_SLACK_MS = 1000  # Trimming waits this long, so that one command does a second's worth.
_LEASE_ENTRY_MS = 900  # A restart loses the log time since the last entry, and so prolongs leases.
_GATHER_MS = 20
_TIMEOUT_MS = 10_000


class _Job:
    """Looks for work every so often, and again once its last command has been applied.

    One that is not `urgent` first rests for as long as that command took, up to its usual pause.
    So a large backlog leaves room for the clients' writes.
    """

    def __init__(
        self, member: Member, pause_ms: float, look: Callable[[State], object], urgent: bool
    ) -> None:
        self._member = member
        self._pause_ms = pause_ms
        self._look = look
        self._urgent = urgent
        self._proposed_ms = self.look_at_ms = 0.0

    def run(self, state: State, now_ms: float) -> None:
        self.look_at_ms = now_ms + self._pause_ms
        if command := self._look(state):
            self._proposed_ms, self.look_at_ms = now_ms, now_ms + _TIMEOUT_MS
            payload = encode_command(command)
            self._member.forwarder.submit_for_this_epoch(payload, self.look_at_ms, self)

    def set_result(self, result: object) -> None:
        now_ms = self._member.now_ms
        rest_ms = 0 if self._urgent else min(now_ms - self._proposed_ms, self._pause_ms)
        self.look_at_ms = now_ms + (self._pause_ms if isinstance(result, Failure) else rest_ms)


class Maintenance:
    def __init__(self, member: Member, storage: StorageSettings) -> None:
        self._member = member
        self._storage = storage
        self._jobs = (
            _Job(member, 40, self._expiry, urgent=True),
            _Job(member, 250, self._trimming, urgent=False),
        )

    def advance(self, state: State, now_ms: float) -> None:
        """Call this only on the primary."""
        for job in self._jobs:
            if now_ms >= job.look_at_ms and self._member.context.clock_is_set:
                job.run(state, now_ms)

    def _expiry(self, state: State) -> lease_commands.Expire | None:
        member = self._member
        tip = member.log.tip
        uses_log_time = state.leases.counters.live or state.jobs.has_timers
        needs_entry = uses_log_time and member.time_ms - tip.time_ms >= _LEASE_ENTRY_MS
        # A little in the past, so that a steady trickle of expiries shares its commands.
        clock_ms = member.discipline.surely_past_ms()
        due = lease_commands.any_due(
            state, clock_ms - _GATHER_MS, max(0, member.time_ms - _GATHER_MS)
        )
        return lease_commands.Expire(clock_ms) if needs_entry or due else None

    def _trimming(self, state: State) -> Trim | None:
        member, storage = self._member, self._storage
        cutoff_ms = max(0, member.clock_ms - storage.history_ms)
        oldest = state.keys.oldest_above_floor()
        if (
            state.keys.counters.history_bytes > storage.history_bytes_max
            or (oldest and oldest.hlc < hybrid.at(cutoff_ms - _SLACK_MS))
            or state.outcomes.any_expired(member.time_ms - _SLACK_MS)
        ):
            slack_bytes = min(storage.history_bytes_max // 16, MIB)
            return Trim(hybrid.at(cutoff_ms), storage.history_bytes_max - slack_bytes)
        return None
