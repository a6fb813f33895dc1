"""One node: the protocols, the log and the state, wired together.

It is synchronous, and reaches the world only through its `Host` and volumes. The server and the
simulator drive it alike: report what happened, then call `advance`.
"""

from functools import partial
from random import Random

from kvstore.auth.authenticator import Authenticator
from kvstore.node import status
from kvstore.node.activity import answer
from kvstore.node.apply_loop import ApplyLoop
from kvstore.node.events import EventLog
from kvstore.node.host import Host
from kvstore.node.maintenance import Maintenance
from kvstore.node.recovery import recover_log
from kvstore.sessions.apply_loop import SessionApplyLoop
from kvstore.sessions.store import SessionStore
from kvstore.state import audit
from kvstore.state.machine import Machine
from kvstore.storage.settings import StorageSettings
from kvstore.storage.volume import Volume
from kvstore.storage.wal import Wal
from kvstore.transactions.coordinator import CoordinatorOwner
from kvstore.transactions.metrics import TransactionMetrics
from kvstore.transactions.waits import WaitReporter
from kvstore.usage.sampler import Sampler
from kvstore.usage.slow_log import SlowLog
from kvstore.usage.traffic import TrafficLog
from kvstore.watches.hub import Hub
from kvstore_cluster import levels
from kvstore_cluster.clocks.ntp import NtpClient
from kvstore_cluster.context import InitialPeers
from kvstore_cluster.member import Member
from kvstore_cluster.records import Entry, Record
from kvstore_cluster.timers import Timers
from kvstore_cluster.waiting import Waiter


class Node:
    def __init__(
        self,
        node_id: int,
        initial_peers: InitialPeers,
        ordered: Volume,
        sessions: Volume,
        host: Host,
        random: Random,
        timers: Timers,
        storage: StorageSettings,
        ntp: NtpClient | None = None,
        admin_token_hash: str | None = None,
        level_max: int = levels.NEWEST,
    ) -> None:
        self._host = host
        wal = Wal(ordered.files, storage.segment_bytes, Entry, Record)
        machine = Machine(ordered.snapshot)
        log = recover_log(wal, machine.position, node_id, initial_peers, random, timers)
        if log.tip.index:
            host.note(
                f"recovered revision {machine.revision} from the state, and "
                f"{log.tip.index - machine.position.index} later entries from the log"
            )
        self.member = Member(
            log, machine.position, machine.digest, initial_peers, timers, random, ntp, level_max
        )
        self._progress_file = ordered.progress_file
        self._watermarks = self.member.rollback_guard.watermarks
        if saved := self._progress_file.read():
            self._watermarks.restore_recent(saved)
        self.apply_loop = ApplyLoop(self.member, machine, wal, ordered, storage, host)
        self.authenticator = Authenticator(self.member, self.apply_loop, admin_token_hash)
        self.hub = Hub(lambda: self.apply_loop.machine)
        self.session_apply_loop = SessionApplyLoop(self.member, sessions, storage)
        self.sessions = SessionStore(self.member, self.session_apply_loop)
        self.transaction_metrics = TransactionMetrics()
        self.sampler = Sampler(seed=self.member.context.run)
        self.traffic = TrafficLog()
        self._event_log = EventLog(self.member)
        self.member.polls.answer_with(partial(answer, self.sampler, self.traffic, self._event_log))
        self.slow_log = SlowLog(host.note, self._describe_token)
        self._maintenance = Maintenance(self.member, storage)
        self._transactions = CoordinatorOwner(
            self.member,
            self.apply_loop,
            self.transaction_metrics,
            WaitReporter(self.sampler, self.slow_log),
        )
        self.full_nodes: list[int] = []  # If any, too many disks are full to take more data.
        self._tick_waiters: list[Waiter] = []
        self._keeping_up = False
        self._next_tick_ms = 0.0

    @property
    def state(self) -> Machine:
        """Ask again after each wait, because a state transfer replaces it."""
        return self.apply_loop.machine

    def advance(self, now_ms: float, wall_ms: float) -> bool:
        """Do what there is to do. Call it for each heartbeat, and again soon if it returns True."""
        member, host = self.member, self._host
        member.advance(now_ms, wall_ms)
        member.send_outputs(host)  # Before our own sync, so that the replicas' can overlap it.
        while self.apply_loop.sync():
            member.advance(now_ms, wall_ms)
            member.send_outputs(host)
        if self._watermarks.save_is_due and member.log.idle:  # A busy disk could block the write.
            sync = self._watermarks.sync_is_due
            self._progress_file.write(self._watermarks.take_recent(), sync)
        if now_ms >= self._next_tick_ms:
            self._tick(now_ms)
        more = self.apply_loop.advance()
        self.authenticator.advance()
        if self.session_apply_loop.has_work:
            more |= self.session_apply_loop.advance()
            member.send_outputs(host)
        if member.leading:
            self._maintenance.advance(self.apply_loop.machine, now_ms)
        if self.hub.watchers:
            more |= self.hub.advance(now_ms, self._keeping_up)
        return self._transactions.advance() or more or member.can_forward

    def on_next_tick(self, waiter: Waiter) -> None:
        self._tick_waiters.append(waiter)

    def _describe_token(self, token_id: int) -> str:
        return audit.token(token_id, self.state.access.name_of(token_id))

    def _tick(self, now_ms: float) -> None:
        self._next_tick_ms = now_ms + self.member.timers.tick_ms * 1.5
        self.apply_loop.on_tick()
        self.session_apply_loop.on_tick()
        self.full_nodes = status.full_nodes(self.member)
        self.authenticator.on_tick()
        self.sampler.on_tick(now_ms)
        self.traffic.on_tick(self.member.context.clock_ms)
        self._event_log.on_tick()
        self._keeping_up = self.member.is_keeping_up()
        waiters, self._tick_waiters = self._tick_waiters, []  # One may wait again at once.
        for waiter in reversed(waiters):
            waiter.set_result(None)
