"""Apply committed entries to the tables.

A command that fails has an outcome like any other, changes nothing, and never stops a node.
"""

from typing import get_args

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from kvstore.api import range_ends
from kvstore.api.errors import KVError
from kvstore.api.operations import (
    Batch,
    Command,
    Compact,
    CreateToken,
    GiveBack,
    Joined,
    Operation,
    Renew,
    RevokeToken,
    SeedToken,
    SetQuota,
    Take,
    Withdraw,
)
from kvstore.state import audit, history, lease_commands, quota_commands, repeats
from kvstore.state.access import AccessToken, AuthorizedCommand, refusal
from kvstore.state.budget import Budget
from kvstore.state.commits import Commit, evaluate_commit, outcome_key
from kvstore.state.evaluation import evaluate
from kvstore.state.packing import Packed
from kvstore.state.results import (
    DONE,
    NOTHING_TAKEN,
    Outcome,
    Receipt,
    Result,
    TokenCreated,
    TokenRevoked,
)
from kvstore.state.state import State
from kvstore.state.steps import Steps, to_steps
from kvstore.state.view import View
from kvstore.storage.tables import Snapshot
from kvstore_cluster import levels
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.records import CommandBatch, Entry, EpochStart, Position, with_epoch_start
from kvstore_cluster.total_order.forwarder import Proposer, takes_effect
from kvstore_cluster.waiting import Failure

_TRIM_ROWS_MAX = 20_000  # Per command, so that writes get their turn during a large backlog.
_PACKED_AT_ONCE_BYTES = 1 << 20  # Of what a command has read.


class Trim(Struct, array_like=True, tag=2, tag_field="op"):
    """Trim the history, and drop expired outcomes. The primary's settings travel in it."""

    before_hlc: int
    history_bytes_max: int


encode_command = range_ends.encode
_Payload = Command | Commit | Trim | lease_commands.Expire
_decode = msgspec.msgpack.Decoder(_Payload | AuthorizedCommand).decode
_Administration = CreateToken | RevokeToken | SeedToken | Compact
_ON_KEYS = {*get_args(Operation), Batch, Joined}
_WRITTEN_END_BYTES = len(range_ends.WRITTEN_END)
_ANONYMOUS = AuthorizedCommand(0, Raw())
_NEED_NO_TOKEN = SeedToken, Withdraw, GiveBack  # A node sends them for itself.


def decode_command(payload: bytes) -> _Payload:
    command: _Payload | AuthorizedCommand = _decode(payload)
    unsigned: _Payload = (
        _decode(command.command) if isinstance(command, AuthorizedCommand) else command
    )
    return range_ends.restored(unsigned, payload)


def token_of(payload: bytes) -> int:
    """The id of the access token that a command was sent with, or 0."""
    return outer.token if isinstance(outer := _decode(payload), AuthorizedCommand) else 0


def replace_command(payload: bytes, command: Command) -> bytes:
    """The payload of another command, under the same token."""
    encoded = encode_command(command)
    if isinstance(outer := _decode(payload), AuthorizedCommand):
        return encode_command(AuthorizedCommand(outer.token, Raw(encoded), outer.leases))
    return encoded


def administer(action: _Administration, state: State, now_ms: int, token: int = 0) -> Result:
    access = state.access
    actor = audit.holder_of(access.tokens.get(token))
    match action:
        case CreateToken():
            made = access.create(action, now_ms)
            deed = f"created {audit.holder_of(made)}, which may {audit.grants(made)}"
            state.audit.append(audit.line(actor, deed))
            return TokenCreated(made)
        case RevokeToken():
            if doomed := access.tokens.get(action.id):
                state.audit.append(audit.line(actor, f"revoked {audit.holder_of(doomed)}"))
            return TokenRevoked(access.revoke(action.id))
        case SeedToken():
            if seeded := access.seed(action.hash, now_ms):
                deed = f"created {audit.holder_of(seeded)}, which may {audit.grants(seeded)}"
                state.audit.append(audit.line("a node's --admin-token-hash", deed))
        case Compact():
            history.compact(state.keys, action.revision)
    return DONE


class Machine(State):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._view = View(self, Budget())  # Commands run one at a time, so they share it.

    def apply(self, entry: Entry, proposer: Proposer | None = None) -> Steps[None]:
        """Apply an entry, and give `proposer` the outcomes of its own commands."""
        assert entry.index == self.position.index + 1
        epoch_starts = self.position.epoch_starts
        if entry.epoch_id:
            epoch_starts = with_epoch_start(
                epoch_starts, EpochStart(entry.index, entry.epoch_id, self.revision)
            )
        if entry.epoch != self.position.epoch:
            self.leases.on_new_epoch(entry.epoch, entry.time_ms)
        self._view.hlc = self.queues.hlc = entry.hlc
        self.queues.time_ms, self.queues.is_behind = entry.time_ms, False
        if self.jobs.has_timers and self.jobs.timers.may_be_due(entry.time_ms):
            yield from self.queues.run_timers()
        self._view.budget.set_limited(self.level > levels.FIRST)
        for batch in entry.batches:
            waiting = proposer if proposer and batch.boot == proposer.boot else None
            if takes_effect(batch, entry):
                yield from self._apply_batch(batch, entry, waiting)
            elif waiting:
                for number in batch.numbers:
                    waiting.answer(number, Failure.UNAVAILABLE)
        self.outcomes.end_entry(entry.time_ms)
        self.fresh_bytes += entry.size
        membership = entry.membership or self.position.membership
        self.position = Position(
            entry.index, entry.epoch, entry.hlc, entry.time_ms, membership, epoch_starts
        )
        if membership.level > levels.FIRST:
            self.leases.counters.start_digest()
            if self.keys.counts is None:
                self.keys.start_counting(self.quotas)

    def _apply_batch(
        self, batch: CommandBatch, entry: Entry, proposer: Proposer | None
    ) -> Steps[None]:
        tokens, seeded, budget = self.access.tokens, self.access.seeded, self._view.budget
        view, keys, work = self._view, self.keys, 0
        authors = self._authors
        for number, payload in zip(batch.numbers, batch.payloads):  # noqa: B905
            command, authorized = _decode(payload), _ANONYMOUS
            if type(command) is AuthorizedCommand:
                authorized, payload = command, command.command
                command = _decode(payload)
            if len(payload) > _WRITTEN_END_BYTES:
                command = range_ends.restored(command, payload)
            if budget.rows:  # Whatever else it counts comes with a row.
                budget.restart()
            token, outcome = authorized.token, None
            keys.author = authors[token].name if token in authors else ""
            if type(command) is not Command:
                yield from self._run_internal(command, entry)
            elif seeded and not (token in tokens or isinstance(command.action, _NEED_NO_TOKEN)):
                outcome = Outcome.of_error(refusal(token), self.revision)
            else:
                if key := command.idempotency_key:
                    outcome = self._recall(
                        key, fingerprint := _fingerprint(command, payload), token
                    )
                    before = self.keys.counters.revision
                if outcome is None:
                    if type(command.action) in _ON_KEYS and not authorized.leases:
                        started = evaluate(command.action, view, command.conditions)  # type: ignore[arg-type]
                    elif type(command.action) is Renew:
                        started = lease_commands.renew(command.action, authorized, self, entry)
                    else:
                        started = self._run(command, authorized, entry)
                    outcome = started if isinstance(started, Outcome) else (yield from started)
                    if key and outcome.result is not NOTHING_TAKEN:
                        packed = self._pack_at_once(outcome) or self._pack(
                            outcome, (yield from self._receipt(command, outcome, before))
                        )
                        self.fresh_bytes += self.outcomes.remember(key, fingerprint, packed, token)
            if proposer:
                proposer.answer(number, outcome)
            if (work := work + (budget.work() if budget.read_bytes else 1)) >= 64:
                yield work
                work = 0
        keys.author = ""
        yield work

    @property
    def _authors(self) -> dict[int, AccessToken]:
        """The tokens whose names are stored with their changes."""
        return self.access.tokens if self.level > levels.FIRST else {}

    def _run(self, command: Command, authorized: AuthorizedCommand, entry: Entry) -> Steps[Outcome]:
        """Run a command that concerns more than keys."""
        action, token = command.action, authorized.token
        try:
            if authorized.leases:
                self.leases.check_owner(authorized.leases, token)
            if isinstance(action, lease_commands.Action):
                result = yield from lease_commands.run(action, self, entry, token)
            elif isinstance(action, Take):
                result = yield from self.queues.take(action)
            elif isinstance(action, GiveBack):
                self.queues.give_back(action)
                result = DONE
            elif isinstance(action, SetQuota):
                result = yield from quota_commands.run(action, self, token)
            elif isinstance(action, _Administration):
                result = administer(action, self, hybrid.wall_ms(entry.hlc), token)
            else:
                assert not isinstance(action, Renew)
                return (yield from to_steps(evaluate(action, self._view, command.conditions)))
        except KVError as error:
            return Outcome.of_error(error, self.revision)
        return Outcome(result, self.revision)

    def _run_internal(self, command: object, entry: Entry) -> Steps[None]:
        if isinstance(command, Commit):
            yield from self._commit(command)
        elif isinstance(command, lease_commands.Expire):
            yield from lease_commands.expire(command, self, entry)
        else:
            assert isinstance(command, Trim)
            trimming = self.keys.trim(command.before_hlc, command.history_bytes_max, _TRIM_ROWS_MAX)
            self.fresh_bytes += yield from trimming
            yield from self.outcomes.expire(entry.time_ms, _TRIM_ROWS_MAX)

    def _commit(self, commit: Commit) -> Steps[None]:
        key, before = outcome_key(commit.transaction), self.revision
        if self._recall(key, 0, commit.token) is not None:
            return
        author = self._authors.get(commit.token)
        self.keys.author = author.name if author else ""
        outcome, earlier = yield from evaluate_commit(commit, self, self._view)
        if not (packed := self._pack_at_once(outcome)):
            in_place: Result | None = None
            if receipt := (yield from self._receipt(Command(commit.last_step), outcome, before)):
                in_place = repeats.receipt_for_commit(receipt, outcome, earlier)
                self.large_commits[commit.transaction] = outcome
            packed = self._pack(outcome, in_place)
        self.fresh_bytes += self.outcomes.remember(key, 0, packed, commit.token)

    def _recall(self, key: bytes, fingerprint: int, token: int) -> Outcome | None:
        """What to answer in place of running a request that has an idempotency key, if anything."""
        try:
            return self.outcomes.recall(key, fingerprint, token)
        except KVError as error:
            return Outcome.of_error(error, self.revision)

    def _pack_at_once(self, outcome: Outcome) -> Packed | None:
        """None means that the outcome may be too large to store. The first level stores any."""
        if (level := self.level) == levels.FIRST:
            return Packed.of(outcome, level)
        if self._view.budget.read_bytes > _PACKED_AT_ONCE_BYTES:
            return None
        packed = Packed.of(outcome, level)
        return packed if len(packed.body) <= repeats.RESULT_BYTES_MAX else None

    def _receipt(self, command: Command, outcome: Outcome, before: int) -> Steps[Receipt | None]:
        """None means that the outcome is small after all."""
        if (digest := (yield from repeats.hash_if_large(outcome.result))) is None:
            return None
        return repeats.receipt_for(command, outcome, digest, before, self._view.hlc, self)

    def _pack(self, outcome: Outcome, in_place: Result | None) -> Packed:
        return Packed.of(Outcome(in_place or outcome.result, outcome.revision), self.level)


def _fingerprint(command: Command, payload: bytes) -> int:
    """It hashes the command as encoded. So a field that is added to an operation would make a retry
    across an upgrade look like another request."""
    action = command.action
    return action.fingerprint if isinstance(action, Joined) else xxh3_64_intdigest(payload)
