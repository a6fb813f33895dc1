"""One node: the protocols, the log and the state, wired together.

It is synchronous, and reaches the world only through its `Host` and volumes. The server and the
simulator drive it alike: report what happened, then call `advance`.
"""

from random import Random
from typing import Protocol

from kvstore.auth.authenticator import Doorkeeper
from kvstore.node.apply_loop import Replica
from kvstore.node.maintenance import Chores
from kvstore.node.recovery import recover_log
from kvstore.service.service import Service
from kvstore.sessions.apply_loop import SessionKeeper
from kvstore.sessions.service import SessionService
from kvstore.state.machine import Machine
from kvstore.storage.settings import Policy
from kvstore.storage.volume import Volume
from kvstore.storage.wal import Wal
from kvstore.transactions.coordinator import Coordinator
from kvstore.transactions.metrics import Tally
from kvstore_cluster import levels
from kvstore_cluster.clocks.ntp import NtpClient
from kvstore_cluster.context import Seed
from kvstore_cluster.member import Member
from kvstore_cluster.messages import Envelope
from kvstore_cluster.records import Entry, Record
from kvstore_cluster.timers import Tuning


class Host(Protocol):
    def send(self, messages: list[tuple[int, Envelope]]) -> None:
        """Send each to its node, or drop it."""

    def note(self, line: str) -> None:
        """Tell the operator."""

    def raise_format(self, level: int) -> None:
        """Mark the data directory, durably, so that a release below that level refuses it."""


class Node:
    def __init__(
        self,
        node_id: int,
        seed: Seed,
        ordered: Volume,
        sessions: Volume,
        host: Host,
        random: Random,
        tuning: Tuning,
        policy: Policy,
        ntp: NtpClient | None = None,
        admin_token_hash: str | None = None,
    ) -> None:
        self._host = host
        wal = Wal(ordered.files, policy.segment_bytes, Entry, Record)
        machine = Machine(ordered.snapshot)
        log = recover_log(wal, machine.position, node_id, seed, random, tuning)
        if log.tip.index:
            host.note(
                f"recovered revision {machine.revision} from the state, and "
                f"{log.tip.index - machine.position.index} later entries from the log"
            )
        self.member = Member(log, machine.position, machine.digest, seed, tuning, random, ntp)
        self.replica = Replica(self.member, machine, wal, ordered, policy)
        self._doorkeeper = Doorkeeper(self.member, self.replica, admin_token_hash)
        self.service = Service(self.member, self.replica, self._doorkeeper)
        self.session_keeper = SessionKeeper(self.member, sessions, policy)
        self.sessions = SessionService(self.member, self.session_keeper)
        self.transaction_tally = Tally()
        self._chores = Chores(self.member, policy)
        self._coordinator: Coordinator | None = None
        self._keeping_up = False
        self._format = levels.FIRST
        self._next_tick_ms = 0.0

    def advance(self, now_ms: float, wall_ms: float) -> bool:
        """Do what there is to do. Call it for each heartbeat, and again soon if it returns True."""
        member = self.member
        member.advance(now_ms, wall_ms)
        self._send()  # Before our own sync, so that the replicas' can overlap it.
        while self._sync():
            member.advance(now_ms, wall_ms)
            self._send()
        if now_ms >= self._next_tick_ms:
            self._tick(now_ms)
        more = self.replica.advance()
        self._doorkeeper.advance()
        if self.session_keeper.has_work:
            more |= self.session_keeper.advance()
            self._send()
        self._chores.advance(self.replica.machine)
        if self.service.hub.watchers:
            more |= self.service.hub.advance(now_ms, self._keeping_up)
        return self._coordinate() or more or member.can_forward

    def _sync(self) -> bool:
        if (level := self.member.local.level) > self._format:
            self._host.raise_format(level)
            self._format = level
        return self.replica.sync()

    def _coordinate(self) -> bool:
        """Interactive transactions cost nothing until the first, and end with their primary."""
        leading = self.member.leading
        if self._coordinator and self._coordinator.primary is not leading:
            self._coordinator.on_deposed()
            self._coordinator = None
        if leading and leading.calls and not self._coordinator:
            self._coordinator = Coordinator(
                self.member, leading, self.replica, self.transaction_tally
            )
        if vanished := self.replica.machine.vanished:
            if self._coordinator:
                self._coordinator.on_vanished(vanished)
            vanished.clear()
        return self._coordinator is not None and self._coordinator.advance()

    def _send(self) -> None:
        local = self.member.local
        if local.outbox:
            outbox, local.outbox = local.outbox, []
            self._host.send(outbox)
        while local.notes:
            self._host.note(local.notes.pop(0))

    def _tick(self, now_ms: float) -> None:
        self._next_tick_ms = now_ms + self.member.local.tuning.tick_ms * 1.5
        self.replica.on_tick()
        self.session_keeper.on_tick()
        self.service.check_room()
        self._doorkeeper.on_tick()
        self._keeping_up = self.member.is_keeping_up()
