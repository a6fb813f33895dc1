"""Apply committed entries to the tables.

A command that fails has a reply, changes nothing, and never stops a node. Only the command's
origin builds that reply, unless it has to be stored.
"""

from collections.abc import Callable

import msgspec
import orjson
from msgspec import Struct, field
from xxhash import xxh3_64_intdigest

from cluster.records import Entry, Position
from cluster.total_order.forwarder import takes_effect
from cluster.waiting import Failure
from kvstore.api.errors import KVError
from kvstore.api.operations import Command, Put
from kvstore.state import keys, outcomes
from kvstore.state.commits import Commit, evaluate_commit, outcome_key
from kvstore.state.evaluation import evaluate
from kvstore.state.replies import Json, Reply
from kvstore.state.steps import Steps
from kvstore.storage.tables import Changes, Snapshot, Tables

_TIDY_ROWS_MAX = 20_000  # Per command, so that writes get their turn during a large backlog.


class Tidy(Struct, array_like=True, tag=2, tag_field="op"):
    """Trim the history, and drop expired outcomes. The primary's settings travel in it."""

    before_hlc: int
    history_bytes_max: int


class _Saved(Struct):
    """All the state that is not in a table. It is flushed with them, in one transaction."""

    position: Position = Position()
    of_keys: keys.Counters = field(default_factory=keys.Counters)
    of_outcomes: outcomes.Counters = field(default_factory=outcomes.Counters)


encode_command = msgspec.msgpack.Encoder().encode
_Payload = Command | Commit | Tidy
decode_command: Callable[[bytes], _Payload] = msgspec.msgpack.Decoder(_Payload).decode


class Machine:
    def __init__(self, snapshot: Snapshot) -> None:
        self.tables = Tables(snapshot)
        self._meta = self.tables.open("meta")
        row = self._meta.get(b"saved")
        saved = msgspec.msgpack.decode(row, type=_Saved) if row else _Saved()
        self.position = saved.position
        self.keys = keys.Keys(self.tables, saved.of_keys)
        self.outcomes = outcomes.Outcomes(self.tables, saved.of_outcomes)
        self.fresh_bytes = 0  # Roughly, since the last freeze.

    @property
    def revision(self) -> int:
        return self.keys.counters.revision

    @property
    def digest(self) -> int:
        return self.keys.counters.digest

    def apply(self, entry: Entry, boot: int, answer: Callable[[int, object], None]) -> Steps[None]:
        """Apply an entry, and `answer` by number the commands that came from `boot`."""
        assert entry.index == self.position.index + 1
        put, hlc = self.keys.put, entry.hlc
        for batch in entry.batches:
            ours = batch.boot == boot
            if not takes_effect(batch, entry):
                for number in batch.numbers if ours else ():
                    answer(number, Failure.UNAVAILABLE)
                continue
            for count, (number, payload) in enumerate(zip(batch.numbers, batch.payloads), 1):  # noqa: B905
                command = decode_command(payload)
                reply = None
                if not isinstance(command, Command):
                    yield from self._run_internal(command, entry)
                elif command.idempotency_key:
                    key, fingerprint = command.idempotency_key, xxh3_64_intdigest(payload)
                    reply = yield from self._once(key, fingerprint, self._run(command, hlc))
                elif type(action := command.action) is Put and not command.conditions:
                    revision = put(action.key, action.value, action.type, hlc)
                    reply = _put_reply(revision) if ours else None
                else:
                    reply = yield from self._run(command, hlc, quiet=not ours)
                if ours:
                    answer(number, reply)
                if count % 64 == 0:
                    yield 64
            yield len(batch.numbers) % 64
        self.outcomes.end_entry(entry.time_ms)
        self.fresh_bytes += entry.size
        membership = entry.membership or self.position.membership
        self.position = Position(entry.index, entry.epoch, hlc, entry.time_ms, membership)

    def freeze(self) -> Changes:
        """Everything that changed since the last freeze. Call it only between entries."""
        saved = _Saved(self.position, self.keys.counters, self.outcomes.counters)
        self._meta.rows[b"saved"] = msgspec.msgpack.encode(saved)
        self.fresh_bytes = 0
        return self.tables.freeze()

    def _run(self, command: Command, hlc: int, quiet: bool = False) -> Steps[Reply]:
        if type(action := command.action) is Put and not command.conditions:
            return _put_reply(self.keys.put(action.key, action.value, action.type, hlc))
        return (yield from self._reply(evaluate(command, self.keys, hlc, quiet), quiet))

    def _run_internal(self, command: Commit | Tidy, entry: Entry) -> Steps[None]:
        if isinstance(command, Commit):
            run = self._reply(evaluate_commit(command, self.keys, entry.hlc))
            yield from self._once(outcome_key(command.transaction), 0, run)
        else:
            yield from self.keys.trim(command.before_hlc, command.history_bytes_max, _TIDY_ROWS_MAX)
            yield from self.outcomes.expire(entry.time_ms, _TIDY_ROWS_MAX)

    def _reply(self, evaluation: Steps[Json], quiet: bool = False) -> Steps[Reply]:
        try:
            result = yield from evaluation
        except KVError as error:
            return Reply.of_error(error, self.revision)
        return Reply(200, self.revision, b"" if quiet else orjson.dumps(result))

    def _once(self, key: bytes, fingerprint: int, run: Steps[Reply]) -> Steps[Reply]:
        try:
            if reply := self.outcomes.recall(key, fingerprint):
                return reply
        except KVError as error:
            return Reply.of_error(error, self.revision)
        reply = yield from run
        self.fresh_bytes += self.outcomes.remember(key, fingerprint, reply)
        return reply


def _put_reply(revision: int) -> Reply:
    """What `evaluate` would answer. Plain puts skip it: every node pays for every write."""
    return Reply(200, revision, b'{"revision":%d}' % revision)
