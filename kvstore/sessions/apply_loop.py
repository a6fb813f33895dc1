"""Take delivered messages through the sessions' log and into their state.

Invariant: a message is applied, shown to a reader or counted by a peer only once it is durable. The
log holds messages in the order of delivery, so replaying it keeps causal order. After a restart or
a merge the state starts further back in the log, and reads wait until it has been replayed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from msgspec import Struct

from kvstore.sessions.merge import Merge
from kvstore.sessions.state import SessionState, saved_in
from kvstore.sessions.write_ids import WriteIdWindow
from kvstore.sessions.writers import Writers
from kvstore.state.steps import SLICE, Steps
from kvstore.storage.errors import Damaged
from kvstore.storage.settings import StorageSettings
from kvstore.storage.tables import Snapshot
from kvstore.storage.volume import Flusher, Volume
from kvstore.storage.wal import Wal
from kvstore_cluster.clocks.vector import Vector, covers
from kvstore_cluster.member import Member
from kvstore_cluster.messages import Stamped
from kvstore_cluster.waiting import Failure, Waiter

_EXPIRIES_MAX = 5000


class Delivered(Struct, array_like=True, gc=False):
    """One record of the log."""

    index: int
    messages: list[Stamped]


def recover_after(wal: Wal[Delivered], applied: int) -> Iterator[Delivered]:
    """All of a log's records, checked to leave no gap after those that a state has applied."""
    last = applied
    for record in wal.recover():
        if record.index > last + 1:
            raise Damaged(f"data is missing: the sessions' log skips to record {record.index}")
        last = max(last, record.index)
        yield record


class SessionApplyLoop:
    def __init__(self, member: Member, volume: Volume, settings: StorageSettings) -> None:
        self._member = member
        self._context = member.context
        self._causal = member.causal
        self._volume = volume
        self._settings = settings
        self._wal = Wal(volume.files, settings.segment_bytes, Delivered, Delivered)
        self.state = SessionState(volume.snapshot)
        self.flusher = Flusher(volume, member.context, settings, self.state.saved.index)
        self.id_window = WriteIdWindow(member, settings.write_id_ms)
        self.writers = Writers(member.context, member.causal, self.id_window)
        self._syncing: Delivered | None = None
        self._newest: Delivered | None = None  # The last record, kept to save reading it back.
        self._durable = self._recover()
        self._readable_from = self._durable  # Reads wait until the replay reaches this record.
        self.id_window.learn(self.state)
        self._applying: Iterator[int] | None = None
        self._merge_index: int | None = None
        self._readers: list[tuple[Vector, float, Waiter]] = []

    @property
    def has_work(self) -> bool:
        causal, writers = self._causal, self.writers
        return bool(
            causal.has_work
            or causal.hold_back.ready
            or writers.has_unsent
            or self._applying
            or self.state.saved.index < self._durable
        )

    @property
    def shown(self) -> Vector:
        """Covers all that a read can have seen so far, also before a restart or a merge."""
        replayed = self.state.saved.index >= self._readable_from
        return self.state.shown if replayed else self._causal.vector

    def has(self, vector: Vector) -> bool:
        """Whether all that `vector` covers is applied. Read at once: a merge can undo that."""
        saved = self.state.saved
        if saved.index < self._readable_from:
            return False
        return covers(saved.vector, vector) or covers(saved.vector, self._causal.obtainable(vector))

    def received_after(self, index: int) -> list[Stamped]:
        """Every message that this node has beyond the record that its newest snapshot ends at."""
        records = [self._wal.read(later) for later in range(index + 1, self._durable + 1)]
        records += [self._syncing] if self._syncing else []
        hold_back = self._causal.hold_back
        return (
            [m for record in records for m in record.messages] + hold_back.ready + hold_back.held()
        )

    def reach(self, vector: Vector, deadline_ms: float, waiter: Waiter) -> None:
        """Wait until this node has applied all that a vector covers."""
        if self.has(vector):
            waiter.set_result(None)
        elif len(self._readers) >= self._context.timers.waiters_max:
            waiter.set_result(Failure.OVERLOADED)
        else:
            self._readers.append((vector, deadline_ms, waiter))

    def advance(self) -> bool:
        """Returns whether more could be done right away. What it sends is left in the outbox."""
        hold_back = self._causal.hold_back
        if self.writers.has_unsent and not self._syncing:
            self.writers.stamp_next(self.state.saved.hlc)
        if hold_back.ready and not self._syncing:
            self._syncing = Delivered(self._durable + 1, hold_back.take_ready())
            if self._volume.sync(self._wal.prepare([self._syncing])):
                self.on_synced()
        if self._causal.has_work:
            self._causal.advance()
        more = not self.flusher.held and self._apply()
        self.writers.answer(self.state.saved.vector)
        return more or (self.writers.can_stamp and not self._syncing)

    def on_tick(self) -> None:
        state, flusher = self.state, self.flusher
        self.writers.expire(state.saved.vector)
        self.writers.answer(state.saved.vector)
        self._wake_readers()
        if (source := self._causal.merge_source) is not None:
            self._volume.fetch_state(source)
        if self.has({}) and (promise := self.id_window.next_promise(state)):
            self.writers.promise = promise
        if self._applying or flusher.held:
            return
        if flusher.is_due:
            flusher.flush(state, state.saved.index)
        past_ms = self._member.discipline.surely_past_ms()
        forgettable_ms = self.id_window.forgettable_ms(state)
        is_due = state.expiries.any_due(past_ms) or (
            forgettable_ms and state.tombstones.any_due(forgettable_ms)
        )
        if is_due and flusher.can_apply(state, state.saved.index):
            self._applying = chain(
                state.expire(past_ms, _EXPIRIES_MAX), state.forget(forgettable_ms, _EXPIRIES_MAX)
            )

    def on_synced(self) -> None:
        assert self._syncing
        self._newest, self._syncing = self._syncing, None
        self._durable = self._newest.index
        self._causal.on_durable(self._newest.messages)

    def on_flushed(self, snapshot: Snapshot) -> None:
        self.flusher.progress_ms = None
        self.state.tables.thaw(snapshot)
        self._causal.on_flushed(saved_in(snapshot).vector)
        needed = self.flusher.index if self._merge_index is None else self._merge_index
        self._wal.cut(needed, self._settings.log_keep_bytes)

    def cut_log(self, keep_bytes: int) -> list[str]:
        if self.flusher.progress_ms is None and self._merge_index is None:
            self._wal.cut(self.flusher.index, keep_bytes)
        return self._wal.take_obsolete()

    @contextmanager
    def merging(self, ours: Snapshot) -> Iterator[Merge]:
        """Keep the log that follows the newest snapshot, `ours`, while a merge builds on it."""
        merge = Merge(ours)
        self._merge_index = merge.ours.index
        try:
            yield merge
        finally:
            self._merge_index = None

    def would_advance(self, snapshot: Snapshot) -> bool:
        return not covers(self._causal.vector, saved_in(snapshot).vector)

    def install(self, snapshot: Snapshot) -> None:
        self.state, self._applying = SessionState(snapshot), None
        self.flusher.index, self._readable_from = self.state.saved.index, self._durable
        self._causal.on_state(self.state.saved.vector)
        self.id_window.learn(self.state)
        self._wake_readers()

    def _recover(self) -> int:
        applied, ended = self.state.saved.index, 0
        for record in recover_after(self._wal, applied):
            ended = record.index
            self._causal.on_durable(record.messages)
        if ended < applied:
            raise Damaged("data is missing: the sessions' log ends before their state does")
        self._causal.on_state(self.state.saved.vector)
        return ended

    def _apply(self) -> bool:
        work, state = 0, self.state
        while work < SLICE:
            if not self._applying:
                index = state.saved.index
                if index >= self._durable or not self.flusher.can_apply(state, index):
                    break
                self._applying = self._apply_record(index + 1)
            for cost in self._applying:
                if (work := work + cost) >= SLICE:
                    break
            else:
                self._applying = None
        self.id_window.learn(state)  # After a restart, no write may come before this.
        if work and self._readers:
            self._wake_readers()
        return work >= SLICE

    def _apply_record(self, index: int) -> Steps[None]:
        newest, state = self._newest, self.state
        for message in (
            newest if newest and newest.index == index else self._wal.read(index)
        ).messages:
            yield from state.apply(message)
        state.saved.index = index
        yield 4

    def _wake_readers(self) -> None:
        readers, self._readers = self._readers, []
        for reader in readers:
            vector, deadline_ms, waiter = reader
            if self.has(vector):
                waiter.set_result(None)
            elif deadline_ms <= self._context.now_ms:
                waiter.set_result(Failure.UNAVAILABLE)
            else:
                self._readers.append(reader)
