"""The parts that a node runs only while it is primary. They all end with its epoch."""

from kvstore_cluster.calls import IncomingCalls
from kvstore_cluster.causal.multicast import CausalMulticast
from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.handover import HandOver
from kvstore_cluster.membership.reconfiguration import Reconfiguration
from kvstore_cluster.messages import (
    Ack,
    Confirm,
    Envelope,
    Forward,
    Inquiry,
    Missing,
    PrimaryCall,
    ReadIndexRequest,
    Reject,
)
from kvstore_cluster.total_order.read_index import LeadershipCheck
from kvstore_cluster.total_order.replication import Replication
from kvstore_cluster.total_order.sequencer import Sequencer


class Primary:
    def __init__(
        self, context: Context, detector: FailureDetector, causal: CausalMulticast
    ) -> None:
        self._context = context
        self.replication = Replication(context, detector)
        self.sequencer = Sequencer(context, self.replication)
        self.leadership_check = LeadershipCheck(context)
        self.handover = HandOver(context, detector, self.replication)
        self.reconfiguration = Reconfiguration(context, detector, self.replication, causal)
        self.calls = IncomingCalls(context)

    def receive(self, node: int, envelope: Envelope, time_ms: int) -> None:
        message, disk = envelope.message, envelope.disk
        if type(message) is Ack:
            self.replication.on_ack(node, disk, message)
        elif type(message) is Forward:
            self.sequencer.on_forward(message.batch)
        elif type(message) is ReadIndexRequest:
            self.leadership_check.on_ask(node, self._context.votes(node, disk), message)
        elif type(message) is Confirm and self._context.votes(node, disk):
            self.leadership_check.on_confirm(node, message.number)
        elif type(message) is PrimaryCall and message.about_members:
            self.reconfiguration.on_call(node, message)
        elif type(message) is PrimaryCall:
            self.calls.on_call(node, message)
        elif type(message) is Reject:
            self.replication.on_reject(node, disk, message, time_ms)
        elif type(message) is Inquiry:
            commands = self.sequencer.lacking(node, message.boot, message.commands)
            calls = self.calls.lacking(node, message.calls)
            if commands or calls:
                self._context.send(node, Missing(commands, calls))

    def on_tick(self, time_ms: int, leaving: bool) -> None:
        self.replication.on_tick(time_ms)
        self.leadership_check.on_tick()
        self.calls.on_tick()
        changed = self.reconfiguration.next_membership()
        if changed and self.handover.successor is None:
            self.replication.on_sequenced(self.sequencer.append_membership(changed, time_ms))
        self.handover.on_tick(leaving or self.reconfiguration.must_leave)

    def advance(self, time_ms: int) -> None:
        replication, handover = self.replication, self.handover
        handing_over = handover.successor is not None
        if entry := self.sequencer.advance(time_ms, handing_over and handover.draining):
            replication.on_sequenced(entry)
        replication.count_own_copy()
        self.leadership_check.advance(replication)
        replication.advance(time_ms)
        if handing_over:
            handover.advance()
