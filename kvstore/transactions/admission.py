"""The way into the log while transactions hold locks.

A plain write waits like a transaction that begins and ends at once. While no open transaction takes
locks, nothing is checked and batches enter the log undecoded. So when checking starts, the commands
that are not yet applied count as writing every key.
"""

import sys
from functools import partial

from msgspec.structs import replace

from kvstore.api.errors import Conflict
from kvstore.api.operations import END, Action, Command, Joined, Range, Refused
from kvstore.state.machine import decode_command, replace_command, token_of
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
        self._locking_transactions = 0
        self.is_checking = False
        self.held_bytes = 0  # Of the commands that wait for locks.
        sequencer.use_admission(self)

    def new_owner(self, transaction: str | None = None, token: int = 0) -> Owner:
        timestamp = self._timestamps.next(self._context.log.tip.hlc, self._context.clock_ms)
        return Owner(timestamp, transaction, token)

    def add_locking_transaction(self) -> None:
        self._locking_transactions += 1
        if not self.is_checking:
            self.is_checking = True
            self._hold_until_applied(self.new_owner(), [Range(b"", END)])

    def remove_locking_transaction(self) -> None:
        self._locking_transactions -= 1
        self.is_checking = self._locking_transactions > 0

    def on_sequenced(self, owner: Owner, touched: Footprint) -> None:
        """A command whose locks were granted is enqueued. Readers of its writes must wait."""
        self._timestamps.note(owner, touched)
        self._hold_until_applied(owner, merged(touched.writes + touched.appends))

    def admit(self, batch: CommandBatch) -> None:
        """Enqueue each command on its own, as soon as no transaction's lock is in its way."""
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
            self.held_bytes += len(payload)
            if self._locks.acquire(Request(owner, wants, True, let_in)):
                let_in()
            else:  # Only a write that waits needs its token, which takes another decoding.
                owner.token = token_of(payload)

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
        self.held_bytes -= batch.size
        self._sequencer.enqueue(batch)
        self.on_sequenced(owner, touched)

    def _hold_until_applied(self, owner: Owner, writes: list[Span]) -> None:
        self._locks.sequenced(owner, writes)
        self._sequencer.after_applied(partial(self._locks.applied, owner, writes))
