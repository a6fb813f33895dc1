"""The cluster's clock: each node's monotonic clock, plus an offset that is set once and then slews.

The *reference* is NTP if servers were named and agree, and otherwise Berkeley's average of the
nodes' wall clocks, which the primary works out. The primary's clock slews toward the reference and
the others toward the primary's, so they agree closely even while a large correction is under way.
The system's clock is never set, and a jump in it moves nothing.

At start a node takes the time of any peer that has it. If none has, the primary takes the
reference, but nothing below the last logged stamp.

A node that has been out of touch may have run ahead, and as primary would end every `ttl` early.
So it stamps no entry until it has compared clocks again, and it steps back if it is ahead.
"""

import math
from collections.abc import Set
from dataclasses import dataclass, field
from statistics import median_low
from typing import Literal

from kvstore_cluster.clocks import hybrid
from kvstore_cluster.clocks.estimates import DRIFT, Estimate, Samples, berkeley
from kvstore_cluster.clocks.ntp import NtpClient
from kvstore_cluster.context import Context
from kvstore_cluster.messages import AskTime, TellTime

Source = Literal["unset", "berkeley", "ntp"]

POLL_MS = 200  # With drift r, precision p needs a poll every p / 2r: this holds 0.12 ms.
LEADING_SLEW = 1e-3  # At most this many seconds are gained or lost in a second.
FOLLOWING_SLEW = 5e-3

_FRESH_MS = 3000
_SAMPLES_TO_SET = 4  # Unless a quick one comes sooner.
_QUICK_MS = 0.5
_QUICK_LEADING_MS = 5  # Less choosy, because writes wait for the primary's clock.
_MARGIN_MS_MAX = 100
_AHEAD_MS = 10  # A smaller lead is slewed away.
_PATIENCE = 5  # In election timeouts: how long a primary waits to learn the time.
_LAG_NOTED_MS = 250  # A smaller change in the wall clock's lag is not worth a sync.


@dataclass(slots=True)
class _Peer:
    samples: Samples = field(default_factory=Samples)  # Of its monotonic clock.
    asked: dict[int, float] = field(default_factory=dict)
    told: TellTime | None = None
    told_ms: float = 0


class Discipline:
    def __init__(self, context: Context, ntp: NtpClient | None) -> None:
        self._context = context
        self.ntp = ntp
        self.inbox: list[tuple[int, AskTime | TellTime]] = []
        self.source: Source = "unset"
        self._peers = context.per_peer("clocks", _Peer)
        self._offset_ms = self._target_ms = 0.0  # From the monotonic clock.
        self._slew = LEADING_SLEW
        self._slewed_at_ms = 0.0
        self._reference: Estimate | None = None
        self._poll_at_ms = 0.0
        self._leading_since_ms: float | None = None
        self._running = False  # Unlike `clock_is_set`, it stays true once the clock was set.
        self._primary: int | None = None
        self._fresh_ms = _FRESH_MS + 2 * context.timers.heartbeat_ms
        self._doubt_at_ms = math.inf  # Then the clock is in doubt, until it is compared again.
        self._candidacy = (0, 0.0)  # The last epoch that it stood for while in doubt, and when.

    @property
    def has_had_time(self) -> bool:
        """Whether this disk has ever had the cluster's time, so that its guess rests on something.

        A voter's disk has the timestamp of the entry that admitted it. Any other disk has had the
        time if it has stored a wall-clock lag, which is always at least 1.
        On an old copy both are out of date, so they do not count.
        """
        context, log = self._context, self._context.log
        if context.was_rolled_back:
            return self._running
        is_named = log.membership.disks.get(context.id) == log.hard_state.disk
        return is_named or log.hard_state.wall_lag_ms > 0

    def interval(self) -> tuple[float, float] | None:
        """The earliest and the latest that the reference can read now. This clock is within it."""
        if not (self._reference and self._context.clock_is_set):
            return None
        now_ms, clock_ms = self._context.now_ms, self._context.clock_ms
        offset_ms, error_ms, _ = self._reference.aged(now_ms)
        middle_ms = now_ms + offset_ms
        return min(clock_ms, middle_ms - error_ms), max(clock_ms, middle_ms + error_ms)

    def surely_past_ms(self) -> int:
        """A time that has surely passed: the clock less its error, or 0 until it is set."""
        context = self._context
        if not context.clock_is_set:
            return 0
        error_ms = (
            self._reference.aged(context.now_ms).error_ms if self._reference else _MARGIN_MS_MAX
        )
        return int(context.clock_ms - min(error_ms, _MARGIN_MS_MAX))

    def advance(self) -> None:
        """Update the context's clock, and handle the messages that waited for a fresh reading."""
        context = self._context
        now_ms = context.now_ms
        if gap_ms := self._target_ms - self._offset_ms:
            most_ms = self._slew * (now_ms - self._slewed_at_ms)
            self._offset_ms += gap_ms if abs(gap_ms) < most_ms else math.copysign(most_ms, gap_ms)
        self._slewed_at_ms = now_ms
        context.clock_ms = now_ms + self._offset_ms if self._running else self._guess_ms()
        while self.inbox:
            node, message = self.inbox.pop(0)
            if isinstance(message, AskTime):
                self._tell(node, message)
            elif node in self._peers:
                self._on_told(self._peers[node], message)
                self._compare()
        if now_ms > self._doubt_at_ms:
            context.clock_is_set = not self._must_compare_first()

    def on_tick(self, primary: int | None, in_touch: Set[int]) -> None:
        context, self._primary = self._context, primary
        if primary != context.id:
            self._leading_since_ms = None
        elif self._leading_since_ms is None:
            self._leading_since_ms = context.awake_ms
        if self._running:
            self._steer(primary, in_touch)
            lag_ms = max(1, int(context.clock_ms - context.wall_ms))
            has_moved = abs(lag_ms - context.log.hard_state.wall_lag_ms) > _LAG_NOTED_MS
            if has_moved or not self.has_had_time:
                context.update_hard_state(wall_lag_ms=lag_ms)
        elif (offset_ms := self._first_offset(primary, in_touch)) is not None:
            self._set(offset_ms)
            self._steer(primary, in_touch)
        if context.now_ms >= self._poll_at_ms or not context.clock_is_set:
            self._poll_at_ms = context.now_ms + POLL_MS - context.timers.tick_ms
            for node, peer in self._peers.items():
                if primary in (None, context.id, node) or not context.clock_is_set:
                    self._ask(node, peer)

    def _guess_ms(self) -> float:
        """The time until the clock is set. It errs late, so that no `ttl` it stamps ends early."""
        log = self._context.log
        return max(self._context.wall_ms + log.hard_state.wall_lag_ms, hybrid.wall_ms(log.tip.hlc))

    def _ask(self, node: int, peer: _Peer) -> None:
        if len(peer.asked) >= 64:
            del peer.asked[next(iter(peer.asked))]
        nonce = self._context.new_id()
        peer.asked[nonce] = self._context.now_ms
        self._context.send(node, AskTime(nonce))

    def _tell(self, node: int, message: AskTime) -> None:
        context = self._context
        now_ms, clock = context.now_ms, self._offset_ms if self._running else None
        reference = self._reference and self._reference.aged(now_ms)[:2]
        by_ntp = self.source == "ntp"
        context.send(
            node,
            TellTime(message.nonce, now_ms, context.wall_ms - now_ms, clock, reference, by_ntp),
        )

    def _on_told(self, peer: _Peer, told: TellTime) -> None:
        now_ms = self._context.now_ms
        if (sent_ms := peer.asked.pop(told.nonce, None)) is not None and sent_ms >= peer.told_ms:
            peer.samples.add(Estimate.of_exchange(sent_ms, told.now_ms, told.now_ms, now_ms))
            peer.told, peer.told_ms = told, sent_ms

    def _heard(self) -> dict[int, tuple[TellTime, Estimate]]:
        """Each peer's latest word, and its monotonic clock, if they are recent."""
        now_ms = self._context.now_ms
        return {
            node: (peer.told, peer.samples.best(now_ms))
            for node, peer in self._peers.items()
            if peer.told and now_ms - peer.told_ms < self._fresh_ms
        }

    def _must_compare_first(self) -> bool:
        """Whether this node stands for an epoch that has no entry yet, and can still wait."""
        context, log = self._context, self._context.log
        epoch = log.hard_state.epoch
        if log.hard_state.promised != context.id or log.tip.epoch == epoch:
            return False
        if self._candidacy[0] != epoch:
            self._candidacy = epoch, context.awake_ms
        waited = context.awake_ms - self._candidacy[1] >= _PATIENCE * context.timers.timeout_ms
        return log.membership.majority > 1 and not waited

    def _compare(self) -> None:
        """Check this clock against the primary's, or else against the middle one of a majority."""
        context = self._context
        latest = {  # The most that each peer's offset can be; None if it has no time yet.
            node: None if (offset := told.clock_offset_ms) is None else _highest(clock.plus(offset))
            for node, (told, clock) in self._heard().items()
            if clock.error_ms < context.timers.timeout_ms / 4
        }
        agreed_ms = None if self._primary is None else latest.get(self._primary)
        if agreed_ms is None and len(latest) + 1 >= context.log.membership.majority:
            offsets = [offset for offset in latest.values() if offset is not None]
            agreed_ms = median_low([self._offset_ms, *offsets])
        if agreed_ms is None or not self._running:
            return
        if context.now_ms > self._doubt_at_ms and self._offset_ms - agreed_ms > _AHEAD_MS:
            ahead_s = (self._offset_ms - agreed_ms) / 1000
            context.notes.append(f"the clock ran {ahead_s:,.2f} s ahead while out of touch")
            self._reference = None
            self._step(agreed_ms)
        context.clock_is_set, self._doubt_at_ms = True, context.now_ms + self._fresh_ms

    def _walls(self) -> list[Estimate]:
        """Each known wall clock, as an offset from this node's monotonic clock."""
        context = self._context
        own = Estimate(context.wall_ms - context.now_ms, 0, context.now_ms)
        return [own, *(clock.plus(told.wall_offset_ms) for told, clock in self._heard().values())]

    def _first_offset(self, primary: int | None, in_touch: Set[int]) -> float | None:
        """The offset to start the clock with, or None to wait for better readings.

        A peer's running clock comes first. Without one the primary takes NTP, or else the average
        of the wall clocks.
        """
        context, heard = self._context, self._heard()
        quick_ms = _QUICK_LEADING_MS if primary == context.id else _QUICK_MS
        sure = {
            node
            for node, (_, clock) in heard.items()
            if clock.error_ms < quick_ms or len(self._peers[node].samples.recent) >= _SAMPLES_TO_SET
        }
        running = [
            (node != primary, clock.error_ms, node, clock.offset_ms + told.clock_offset_ms)
            for node, (told, clock) in heard.items()
            if told.clock_offset_ms is not None
        ]
        if running:
            _, _, node, offset_ms = min(running)
            return offset_ms if node in sure else None
        if self._leading_since_ms is None:
            return None
        waited = context.awake_ms - self._leading_since_ms >= _PATIENCE * context.timers.timeout_ms
        if not (in_touch <= sure or waited):
            return None
        by_ntp = self.ntp and self.ntp.estimate(context.now_ms)
        if by_ntp and by_ntp.error_ms <= _MARGIN_MS_MAX:
            return by_ntp.offset_ms
        if self.ntp and (by_ntp or self.ntp.starting) and not waited:
            return None
        walls, majority = self._walls(), context.log.membership.majority
        average = berkeley(walls, majority)
        # After slow exchanges only, NTP tells no more than whether the wall clocks can be right.
        if by_ntp and (not average or average.contradicts(by_ntp)):
            return by_ntp.offset_ms
        if len(walls) < majority:
            return None
        if average:
            return average.offset_ms
        # No majority agrees. A low guess expires nothing early, so take that if no more answer.
        patient = len(walls) <= len(context.peers) and not waited
        return None if patient else median_low(wall.offset_ms for wall in walls)

    def _step(self, offset_ms: float) -> None:
        context = self._context
        context.clock_ms = max(context.now_ms + offset_ms, hybrid.wall_ms(context.log.tip.hlc))
        self._offset_ms = self._target_ms = context.clock_ms - context.now_ms

    def _set(self, offset_ms: float) -> None:
        context = self._context
        self._step(offset_ms)
        context.clock_is_set = self._running = True
        self.source, self._doubt_at_ms = "berkeley", context.now_ms + self._fresh_ms
        if abs(behind_ms := context.clock_ms - context.wall_ms) >= 1000:
            how = "behind" if behind_ms > 0 else "ahead of"
            context.notes.append(
                f"this machine's clock is {abs(behind_ms) / 1000:,.0f} s {how} the cluster's"
            )

    def _steer(self, primary: int | None, in_touch: Set[int]) -> None:
        """Update the reference, and choose what to slew toward: it, or the primary's clock."""
        context = self._context
        found = self.ntp and self.ntp.estimate(context.now_ms)
        source: Source = "ntp" if found else "berkeley"
        target_ms, self._slew = None, LEADING_SLEW
        if primary == context.id:
            # A new primary has yet to poll the others, and the average of a few is another time.
            if not found and in_touch <= self._heard().keys():
                found = berkeley(self._walls(), context.log.membership.majority)
        elif primary is not None and (heard := self._heard().get(primary)):
            told, clock = heard
            if told.clock_offset_ms is not None:
                target_ms, self._slew = clock.offset_ms + told.clock_offset_ms, FOLLOWING_SLEW
            if told.reference and not found:
                since_ms = context.now_ms - self._peers[primary].told_ms
                found = clock.plus(*told.reference).plus(0, DRIFT * since_ms)
                source = "ntp" if told.by_ntp else "berkeley"
        if found:
            self._reference = found
            if source != self.source:
                self.source = source
                context.notes.append(f"the clock now follows {_FOLLOWED[source]}")
        if target_ms is None:
            target_ms = found.offset_ms if found else self._offset_ms
        self._target_ms = target_ms


def _highest(estimate: Estimate) -> float:
    return estimate.offset_ms + estimate.error_ms


_FOLLOWED = {"ntp": "NTP", "berkeley": "the average of the nodes' clocks"}
