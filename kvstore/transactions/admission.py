"""The way into the log while transactions hold locks.

A plain write waits like a transaction that begins and ends at once. While no transaction can hold
a lock the gate stands open and batches pass undecoded; when it closes, those that are not yet
applied count as writing every key.
"""

import sys
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from kvstore.api.errors import Conflict
from kvstore.api.operations import END, Action, Command, Joined, Range, Refused
from kvstore.state.machine import decode_command, replace_command
from kvstore.state.spans import Span
from kvstore.transactions.footprint import Footprint, footprint, merged
from kvstore.transactions.locks import LockTable, Owner, Request, wants_of
from kvstore.transactions.timestamp_cache import TimestampCache
from kvstore_cluster.context import Context
from kvstore_cluster.records import CommandBatch
from kvstore_cluster.total_order.sequencer import Sequencer

_BLOCKED = Refused(Conflict.code, "a transaction has locked its key; send it alone, to wait")


class WriteAdmission:
    def __init__(
        self, context: Context, sequencer: Sequencer, locks: LockTable, timestamps: TimestampCache
    ) -> None:
        self._context = context
        self._sequencer = sequencer
        self._locks = locks
        self._timestamps = timestamps
        self._closers = 0

    @property
    def is_open(self) -> bool:
        return not self._closers

    def new_owner(self, transaction: str | None = None) -> Owner:
        return Owner(
            self._timestamps.next(self._context.log.tip.hlc, self._context.clock_ms), transaction
        )

    def close(self) -> None:
        """Count one more transaction that takes locks."""
        self._closers += 1
        if self._closers == 1:
            self._sequencer.gate = self._on_batch
            self._hold_until_applied(self.new_owner(), [Range(b"", END)])

    def open(self) -> None:
        self._closers -= 1
        if not self._closers:
            self._sequencer.gate = None

    def sequence(self, owner: Owner, touched: Footprint | None, batch: CommandBatch) -> None:
        """Let in a command whose final request was granted; or, while the gate is open, any."""
        self._sequencer.enqueue(batch)
        if touched:
            self._timestamps.note(owner, touched)
            self._hold_until_applied(owner, merged(touched.writes + touched.appends))

    def after_applied(self, call: Callable[[], None]) -> None:
        self._sequencer.after_applied(call)

    def _on_batch(self, batch: CommandBatch) -> None:
        for number, payload in zip(batch.numbers, batch.payloads, strict=True):
            command = decode_command(payload)
            if isinstance(command, Command) and (unblocked := self._without_blocked(command)):
                command, payload = unblocked, replace_command(payload, unblocked)
            alone = replace(batch, numbers=[number], payloads=[payload])
            if not isinstance(command, Command):
                self._sequencer.enqueue(alone)
                continue
            owner, touched = self.new_owner(), footprint(command)
            wants = wants_of(touched.reads, touched.writes, touched.appends)
            let_in = partial(self._let_in, owner, touched, alone)
            self._sequencer.held_bytes += len(payload)
            if self._locks.acquire(Request(owner, wants, True, let_in)):
                let_in()

    def _without_blocked(self, command: Command) -> Command | None:
        """A joined batch never waits: it goes without those operations that would have to."""
        joined = command.action
        if not (isinstance(joined, Joined) and self._would_wait(joined)):
            return None
        operations = [_BLOCKED if self._would_wait(it) else it for it in joined.operations]
        return replace(command, action=replace(joined, operations=operations))

    def _would_wait(self, action: Action) -> bool:
        touched = Footprint().add(action)
        wants = wants_of(touched.reads, touched.writes, touched.appends)
        last_in_line = Request(Owner(0), wants, True, lambda: None, order=sys.maxsize)
        return any(self._locks.blockers(last_in_line))

    def _let_in(self, owner: Owner, touched: Footprint, batch: CommandBatch) -> None:
        self._sequencer.held_bytes -= batch.size
        self.sequence(owner, touched, batch)

    def _hold_until_applied(self, owner: Owner, writes: list[Span]) -> None:
        self._locks.sequenced(owner, writes)
        self.after_applied(partial(self._locks.applied, owner, writes))
