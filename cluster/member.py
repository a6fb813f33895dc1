"""One node's protocols, wired together.

It does no I/O and reads no clock. Code outside this package reads its fields and those of its
parts, but changes them only through methods.

Inputs. A driver reports what happens, and then calls `advance` with the time:
  - from peers: `detector.heard`, `receive`, `disconnected`;
  - from clients: `forwarder.submit`, `read_index.wait`, `primary_calls.call`, `polls.ask`,
    `change_members`;
  - from the process: `start_leaving`, `on_soon_timer`, and the `set_` and `update_` methods.

Outputs. After each `advance`, the driver
  - calls `send_outputs`, for the messages to peers and the notes to the operator,
  - makes `log.begin_sync()` durable, and calls `log.end_sync()` when it is,
  - applies the entries up to `log.commit`, and reports each with `on_applied`,
  - fetches the state of the node that `state_source` names, and reports it with `on_installed`,
  - delivers the causal messages, as `causal.multicast` says,
  - advances again by `heartbeat_due_ms`, or within `timers.soon_ms` if `wants_soon_timer`.

Every message carries its sender's epoch. A higher one is adopted before the message is read; a
lower one voids any message about the log, and our next heartbeat tells its sender so. But
of a peer that `rollback_guard` does not yet trust, nothing about the log or the sessions is read.
"""

from random import Random
from typing import Protocol

from msgspec.structs import replace

from kvstore_cluster import lanes, levels
from kvstore_cluster.calls import PrimaryCalls
from kvstore_cluster.causal.multicast import CausalMulticast
from kvstore_cluster.clocks.discipline import Discipline
from kvstore_cluster.clocks.ntp import NtpClient
from kvstore_cluster.context import Context, InitialPeers
from kvstore_cluster.digests import Digests
from kvstore_cluster.election import Bully, Phase
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.membership import reconfiguration
from kvstore_cluster.membership.bootstrap import Bootstrap
from kvstore_cluster.membership.peers import Peers
from kvstore_cluster.messages import (
    Abridged,
    Answer,
    Append,
    AskReceipt,
    AskTime,
    CommitIndex,
    Confirm,
    Coordinator,
    Election,
    Envelope,
    Fragment,
    Gap,
    Gossip,
    Heartbeat,
    LevelNotice,
    Marker,
    Missing,
    NodeInfo,
    Poll,
    PollReply,
    Preload,
    PrimaryReply,
    Probe,
    Promise,
    PromiseRequest,
    ReadIndexReply,
    Receipt,
    Report,
    SessionPreload,
    TakeOver,
    TellTime,
)
from kvstore_cluster.polls import Polls
from kvstore_cluster.primary import Primary
from kvstore_cluster.records import EpochStart, Position
from kvstore_cluster.rollback_guard import RollbackGuard
from kvstore_cluster.snapshot import Snapshots
from kvstore_cluster.timers import Timers
from kvstore_cluster.total_order.follower import Follower
from kvstore_cluster.total_order.forwarder import Forwarder
from kvstore_cluster.total_order.log import Log
from kvstore_cluster.total_order.preloads import ReceivedPreloads
from kvstore_cluster.total_order.read_index import ReadIndexRequests
from kvstore_cluster.waiting import Waiter


class Outputs(Protocol):
    def send(self, messages: list[tuple[int, Envelope]]) -> None:
        """Send each to its node, or drop it."""

    def note(self, line: str) -> None:
        """Tell the operator."""


class Member:
    def __init__(
        self,
        log: Log,
        state: Position,
        digest: int,
        initial_peers: InitialPeers,
        timers: Timers,
        random: Random,
        ntp: NtpClient | None = None,
        level_max: int = levels.NEWEST,
    ) -> None:
        """`log` must already rest on `state`, whose digest is given."""
        self.id = log.hard_state.node
        self.log = log
        self.timers = timers
        self.context = context = Context(log, initial_peers, timers, random, level_max)
        self._peers = Peers(context)
        self.detector = FailureDetector(context)
        self.rollback_guard = RollbackGuard(context, self.detector, state.epoch_starts)
        self.bully = Bully(context, self.detector)
        self.forwarder = Forwarder(context)
        self.read_index = ReadIndexRequests(context)
        self.primary_calls = PrimaryCalls(context)
        self.polls = Polls(context, self.detector)
        self.causal = CausalMulticast(context, self.detector)
        self.discipline = Discipline(context, ntp)
        self.snapshots = Snapshots(
            context, self.detector, self.causal, lambda: (self.applied, self._digests.latest)
        )
        self.leading: Primary | None = None
        self.following: Follower | None = None
        self.node_info = NodeInfo()
        self.applied = state.index
        self.time_ms = 0  # Log time: the last entry's, plus what we have counted since we got it.
        self.leaving = False
        self.disk_is_stalled = False
        self.bootstrap = Bootstrap(context, self.detector)
        self._digests = Digests(context, state.index, digest)
        self._preloads = ReceivedPreloads(context)
        self._role: tuple[int, int | None] = (0, None)  # The epoch and primary that parts are for.
        self._timed_tip: object = None  # The entry that log time is counted from.
        self._time_offset_ms = 0
        self.heartbeat_due_ms = 0.0
        self.read_index.on_applied(state.epoch, state.index)
        self.bootstrap.report_missing_vote()

    @property
    def cluster(self) -> int:
        """The cluster's id, or 0 until this node has bootstrapped or joined one."""
        return self.log.hard_state.cluster

    @property
    def level(self) -> int:
        """The feature level in this node's log."""
        return self.log.membership.level

    @property
    def peers(self) -> list[int]:
        return self.context.peers

    @property
    def is_voter(self) -> bool:
        return self.context.voting

    @property
    def now_ms(self) -> float:
        """The monotonic time of the last `advance`."""
        return self.context.now_ms

    @property
    def clock_ms(self) -> float:
        """The cluster's time at the last `advance`."""
        return self.context.clock_ms

    @property
    def wants_soon_timer(self) -> bool:
        return self.context.wake_soon

    @property
    def state_source(self) -> int | None:
        following = self.following
        return following.primary if following and following.needs_state else None

    @property
    def can_forward(self) -> bool:
        """Whether commands wait that the next `advance` would send."""
        if not self.forwarder.has_unsent:
            return False
        following = self.following
        return bool(self.leading or (following and following.heard_time_ms is not None))

    def is_keeping_up(self) -> bool:
        """Whether this node can expect to go on applying what the cluster commits."""
        primary = self.bully.primary
        reached = primary == self.id or primary in self.detector.in_touch()
        return reached and not self.disk_is_stalled

    def is_needed_for_handover(self) -> bool:
        """Whether others could take the role from this node, and have not yet done so."""
        able = any(heartbeat.eligible for heartbeat in self.detector.voters_in_touch().values())
        return able and self.following is None

    def needed_by_peers(self) -> int:
        """The highest index that no replica still waits to be sent."""
        if not self.leading:
            return self.log.tip.index
        return self.leading.replication.needed_index()

    def change_members(
        self,
        change: reconfiguration.Add | reconfiguration.Remove,
        deadline_ms: float,
        waiter: Waiter,
    ) -> None:
        """The result is for `reconfiguration.decode_result`."""
        self.primary_calls.call(
            reconfiguration.encode(change), deadline_ms, waiter, about_members=True
        )

    def start_leaving(self) -> None:
        """The process is shutting down: hand the primary's role over, and do not stand again."""
        self.leaving = True

    def on_soon_timer(self) -> None:
        self.context.wake_soon = False

    def set_disk_stalled(self, stalled: bool) -> None:
        self.disk_is_stalled = stalled

    def set_disk_quick(self, quick: bool) -> None:
        """Say whether a sync takes less time than a message does."""
        self.context.quick_disk = quick

    def set_not_listening(self) -> None:
        """This node has no peer port, so no other can join it."""
        self.context.address = ""

    def update_node_info(self, **changes: object) -> None:
        self.node_info = replace(self.node_info, **changes)

    def send_outputs(self, outputs: Outputs) -> None:
        context = self.context
        if context.outbox:
            outbox, context.outbox = context.outbox, []
            outputs.send(outbox)
        while context.notes:
            outputs.note(context.notes.pop(0))

    def disconnected(self, node: int) -> None:
        if node not in self.detector.peers:
            return
        self.context.lanes.disconnected(node)
        self.snapshots.disconnected(node)
        self.detector.disconnected(node)
        self.causal.disconnected(node)
        if self.leading:
            self.leading.replication.disconnected(node)
        self.bully.lose(node, "its connection closed")
        self._update_role()

    def on_applied(self, epoch: int, digest: int, epoch_starts: tuple[EpochStart, ...]) -> None:
        self.applied += 1
        self.rollback_guard.applied_epoch_starts = epoch_starts
        self._digests.record(digest)
        self.forwarder.on_applied(epoch)
        self.read_index.on_applied(epoch, self.applied)

    def on_installed(self, state: Position, digest: int) -> None:
        self.log.rest_on(state)
        self.applied = state.index
        self.rollback_guard.applied_epoch_starts = state.epoch_starts
        self._digests.restart(state.index, digest)
        self.forwarder.on_skipped_entries()
        self.read_index.on_applied(state.epoch, state.index)
        if self.following:
            self.following.needs_state = False
        self._send_heartbeats(self.context.peers)  # Before the primary sends what the state covers.

    def receive(self, node: int, envelope: Envelope) -> None:
        """Check the sender's membership, cluster, history and epoch; then pass the message on."""
        hard_state, message = self.log.hard_state, envelope.message
        known = node in self.detector.peers or node == self.id
        if not (known or self._admits(node, envelope)):
            return
        if envelope.cluster != hard_state.cluster or not hard_state.cluster:
            if type(message) is Heartbeat:
                self.detector.on_heartbeat(node, envelope.disk, None)
                self.bootstrap.on_outsider(node, envelope, message)
                self.bully.lose(node, "it no longer has the cluster's data")
                self._update_role()
            return
        if type(message) is Heartbeat:
            self._check_history(node, envelope.disk, message)
        if not self.rollback_guard.trusted.get(node, True):
            if type(message) in _OF_ANY_HISTORY:
                self._on_message_of_any_epoch(node, envelope)
            return
        if envelope.epoch > hard_state.epoch:
            self.bully.observe_epoch(envelope.epoch)
            self._update_role()
        if type(message) in _OF_ANY_EPOCH:
            self._on_message_of_any_epoch(node, envelope)
        elif envelope.epoch < hard_state.epoch:
            return
        elif type(message) is Append:
            self._follow(node).on_append(message)
        elif type(message) is CommitIndex:
            self._follow(node).learn_commit(message.index, message.primary_synced)
        elif type(message) is ReadIndexReply:
            self.read_index.on_reply(message)
        elif type(message) is PrimaryReply:
            self.primary_calls.on_reply(message)
        elif type(message) is Probe:
            self.context.send(node, Confirm(message.number))
        elif isinstance(message, _ELECTION_MESSAGES):
            self._on_election_message(node, envelope)
        elif type(message) is Missing:
            self.forwarder.on_missing(message.commands)
            self.primary_calls.on_missing(message.calls)
        elif self.leading:
            self.leading.receive(node, envelope, self.time_ms)
        elif type(message) is Preload:
            self._preloads.on_preload(message)
        elif type(message) is Abridged and self._preloads.restore(message):
            self._follow(node).on_append(message.append)

    def advance(self, now_ms: float, wall_ms: float) -> None:
        context = self.context
        context.set_time(now_ms, wall_ms)
        self.discipline.advance()
        if context.lanes.receipts:
            context.lanes.advance()
        if self._timed_tip is not self.log.tip:
            self._timed_tip = self.log.tip
            self._time_offset_ms = self.log.tip.time_ms - int(now_ms)
        self.time_ms = int(now_ms) + self._time_offset_ms
        # A little early, so that a timer that is a hair early does not skip a beat.
        if now_ms >= self.heartbeat_due_ms - context.timers.heartbeat_ms / 16:
            self.heartbeat_due_ms = now_ms + context.timers.heartbeat_ms
            self._on_tick()
        context.release_synced()
        guard = self.rollback_guard
        if guard.awaits_sync and guard.on_synced(self.bully.primary is not None):
            self.bully.check_vote()
            self._update_role()
            self._send_heartbeats(context.peers)
        self._advance_parts()
        while context.loopback:
            while context.loopback:
                self.receive(context.id, context.loopback.popleft())
            self._advance_parts()
        if guard.watermarks.store_is_due and self.log.has_unwritten:
            guard.watermarks.store()

    def _advance_parts(self) -> None:
        if self.primary_calls.to_send and self.bully.primary is not None:
            self.primary_calls.advance(self.bully.primary)
        if following := self.following:
            # Until the logs match, the primary's read index could belong to another history.
            if following.has_matched:
                self.read_index.advance(following.primary)
            if following.heard_time_ms is not None:
                self.forwarder.advance(following.primary, following.heard_time_ms)
            following.advance()
        elif self.leading:
            self.read_index.advance(self.id)
            self.forwarder.advance(self.id, self.time_ms)
            if not self.context.loopback:  # Let our own commands share an entry with the others.
                self.leading.advance(self.time_ms)
                self._timed_tip = self.log.tip

    def _on_tick(self) -> None:
        self._peers.follow_log(self.bully.primary)
        self._peers.check_still_a_member()
        is_overtaken = self.rollback_guard.must_not_lead
        self.bully.willing = not (self.leaving or self.disk_is_stalled or is_overtaken)
        if is_overtaken:
            self.bully.resign("another node has committed entries that it lacks")
        if self.disk_is_stalled and self.context.peers:
            self.bully.resign("its disk has stalled")
        if self.log.idle:
            self.bootstrap.try_to_bootstrap()
        self.bootstrap.check_for_rivals()
        following = self.following
        if following and following.is_forked and following.primary in self.context.peers:
            self.rollback_guard.on_fork(following.primary)
        self.rollback_guard.on_tick(self.bully.primary is not None, self.applied)
        self.detector.report_changes()
        self.bully.on_tick()
        self._update_role()
        self.snapshots.on_tick()
        self.polls.on_tick()
        self.discipline.on_tick(self.bully.primary, self.detector.in_touch().keys())
        self.causal.on_tick()
        self.context.lanes.on_tick()
        self._preloads.on_tick()
        self._send_heartbeats(self.context.peers)
        self.forwarder.expire()
        self.forwarder.pace(self.applied)
        self.forwarder.resend(unanswered_ms=2 * self.timers.timeout_ms)
        self.primary_calls.expire()
        self.primary_calls.resend(self.bully.primary, unanswered_ms=self.timers.timeout_ms)
        self.read_index.expire()
        self.read_index.ask_again()
        if self.leading:
            self.leading.on_tick(self.time_ms, self.leaving)
            # Drop a removed peer before anything more is sent. If it alone got the entry that
            # removes it, it would have the longest log and no vote, and would block elections.
            self._peers.follow_log(self.id)
            self._timed_tip = self.log.tip

    def _send_heartbeats(self, nodes: list[int]) -> None:
        log = self.log
        current, synced = log.hard_state, log.synced_hard_state
        if (current.disk, current.cluster) != (synced.disk, synced.cluster):
            return  # Others would build on an identity that a crash could still take away.
        eligible, traffic = self.bully.eligible, self.causal.suppliers.traffic()
        for node in nodes:
            heartbeat = Heartbeat(
                hears_you=self.detector.hears(node) and self.rollback_guard.trusted[node],
                leading=self.leading is not None,
                eligible=eligible,
                membership=log.membership,
                applied=self.applied,
                digest=self._digests.latest,
                node_info=self.node_info,
                vector=self.causal.vector,
                level_max=self.context.level_max,
                founders=self.bootstrap.founders,
                history=self.rollback_guard.summary_for(node),
                traffic=traffic,
            )
            self.context.send(node, heartbeat)

    def _on_message_of_any_epoch(self, node: int, envelope: Envelope) -> None:
        match envelope.message:
            case Gossip() as message:
                if self.causal.preloads.restore(node, message):
                    self.snapshots.on_gossip(node, message)
                    self.causal.on_gossip(node, envelope.disk, message)
            case Heartbeat() as message:
                self._on_heartbeat(node, envelope, message)
            case Fragment() as message:
                if message.lane in lanes.OF_SESSIONS:
                    self.causal.suppliers.heard(node)
                if whole := self.context.lanes.reassemble(node, message):
                    self.receive(node, whole)
            case AskReceipt() as message:
                self.context.send(node, Receipt(message))
            case Receipt() as message:
                self.context.lanes.receipts.append((node, message))
            case AskTime() | TellTime() as message:
                self.discipline.inbox.append((node, message))
            case SessionPreload() as message:
                self.causal.suppliers.heard(node)
                self.causal.preloads.on_preload(node, message)
            case Gap() as message:
                self.causal.on_gap(node, message)
            case Marker() as message:
                self.snapshots.on_marker(node, message)
            case Report() as message:
                self.snapshots.on_report(node, message)
            case Poll() as message:
                self.polls.on_poll(node, message)
            case PollReply() as message:
                self.polls.on_reply(node, message)
            case LevelNotice() as message:
                self._peers.on_level_notice(message.level)

    def _admits(self, node: int, envelope: Envelope) -> bool:
        """Deal with a message from a node that is not a peer."""
        if type(heartbeat := envelope.message) is not Heartbeat:
            return False
        admitted = self._peers.on_stranger(node, envelope, heartbeat)
        if not admitted and self.id in heartbeat.membership.addresses:
            self._send_heartbeats([node])
        return admitted

    def _check_history(self, node: int, disk: int, heartbeat: Heartbeat) -> None:
        rollback_guard = self.rollback_guard
        has_news = rollback_guard.on_heartbeat(
            node, disk, heartbeat, self.bully.primary is not None
        )
        self.bully.check_vote()
        if not rollback_guard.trusted[node]:
            self.detector.on_heartbeat(node, disk, replace(heartbeat, hears_you=False))
            if rollback_guard.is_forked(node):
                self.bully.lose(node, "it has another history")
            else:
                # A removed node is never trusted again, so it must learn of its removal here.
                self._peers.on_heartbeat(heartbeat)
                self.bully.lose(node, "it has restarted, or this node's vote is suspended")
        self._update_role()
        if has_news:
            self._send_heartbeats(self.context.peers)

    def _on_heartbeat(self, node: int, envelope: Envelope, heartbeat: Heartbeat) -> None:
        last = self.detector.peers[node].heartbeat
        if self.leading and heartbeat.hears_you and not (last and last.hears_you):
            self.leading.replication.greet(node, self.time_ms)  # It ignored all that came before.
        if self.leading:
            self.leading.replication.on_applied(node, heartbeat.applied)
        self.detector.on_heartbeat(node, envelope.disk, heartbeat)
        self._peers.on_heartbeat(heartbeat)
        self.causal.on_vector(node, envelope.disk, heartbeat.vector)
        if heartbeat.history:
            self.causal.on_run(node, heartbeat.history.run)
        if self.context.votes(node, envelope.disk):
            self._digests.on_peer_digest(node, heartbeat.applied, heartbeat.digest)
        if envelope.epoch == self.log.hard_state.epoch and not heartbeat.leading:
            self.bully.lose(node, "it stepped down")
            self._update_role()

    def _on_election_message(self, node: int, envelope: Envelope) -> None:
        match envelope.message:
            case Election() as message:
                self.bully.on_election(node, message)
            case Answer() as message:
                self.bully.on_answer(node, message)
            case PromiseRequest() as message:
                self.bully.on_promise_request(
                    node, message, self.rollback_guard.is_overtaken_by(node)
                )
            case Promise() as message if self.context.votes(node, envelope.disk):
                self.bully.on_promise(node, message)
            case Coordinator():
                self.bully.follow(node)
            case TakeOver():
                self.bully.take_over()
        self._update_role()

    def _follow(self, node: int) -> Follower:
        if self.bully.primary != node:
            self.bully.follow(node)
            self._update_role()
        assert self.following
        return self.following

    def _update_role(self) -> None:
        """Start and end the parts that belong to one primary in one epoch."""
        role = _, primary = self.log.hard_state.epoch, self.bully.primary
        if role == self._role:
            return
        self._role = role
        self.leading = self.following = None
        if self.bully.phase is Phase.LEADING:
            self.leading = Primary(self.context, self.detector, self.causal)
        elif primary is not None:
            self.following = Follower(self.context, primary)
        self.forwarder.resend()
        self.primary_calls.resend(primary)
        self.read_index.ask_again()


_OF_ANY_HISTORY = frozenset((AskTime, TellTime, LevelNotice, Fragment, AskReceipt, Receipt))
_OF_SESSIONS = {Gossip, SessionPreload, Gap, Marker, Report}
_OF_ANY_EPOCH = _OF_ANY_HISTORY | _OF_SESSIONS | {Heartbeat, Poll, PollReply}
_ELECTION_MESSAGES = (Election, Answer, PromiseRequest, Promise, Coordinator, TakeOver)
