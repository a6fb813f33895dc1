"""Apply committed entries to the tables.

A command that fails has an outcome like any other, changes nothing, and never stops a node.
"""

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from kvstore.api.errors import KVError
from kvstore.api.operations import (
    Command,
    Compact,
    CreateToken,
    Joined,
    LeaseOrLockAction,
    Put,
    Renew,
    RevokeToken,
    SeedToken,
    Withdraw,
)
from kvstore.state import history, lease_commands
from kvstore.state.access import AuthorizedCommand, refusal
from kvstore.state.budget import Budget
from kvstore.state.commits import Commit, evaluate_commit, outcome_key
from kvstore.state.evaluation import evaluate
from kvstore.state.packing import Packed
from kvstore.state.results import DONE, Outcome, Result, TokenCreated, TokenRevoked
from kvstore.state.state import State
from kvstore.state.steps import Steps
from kvstore_cluster import levels
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.records import CommandBatch, Entry, EpochStart, Position, with_epoch_start
from kvstore_cluster.total_order.forwarder import Proposer, takes_effect
from kvstore_cluster.waiting import Failure

_TRIM_ROWS_MAX = 20_000  # Per command, so that writes get their turn during a large backlog.


class Trim(Struct, array_like=True, tag=2, tag_field="op"):
    """Trim the history, and drop expired outcomes. The primary's settings travel in it."""

    before_hlc: int
    history_bytes_max: int


encode_command = msgspec.msgpack.Encoder().encode
_Payload = Command | Commit | Trim | lease_commands.Expire
_decode = msgspec.msgpack.Decoder(_Payload | AuthorizedCommand).decode
_Administration = CreateToken | RevokeToken | SeedToken | Compact
_NEED_NO_TOKEN = SeedToken, Withdraw  # A node sends them for itself.


def decode_command(payload: bytes) -> _Payload:
    command: _Payload | AuthorizedCommand = _decode(payload)
    unsigned: _Payload = (
        _decode(command.command) if isinstance(command, AuthorizedCommand) else command
    )
    return unsigned


def replace_command(payload: bytes, command: Command) -> bytes:
    """The payload of another command, under the same token."""
    encoded = encode_command(command)
    if isinstance(outer := _decode(payload), AuthorizedCommand):
        return encode_command(AuthorizedCommand(outer.token, Raw(encoded), outer.leases))
    return encoded


def administer(action: _Administration, state: State, now_ms: int) -> Result:
    match action:
        case CreateToken():
            return TokenCreated(state.access.create(action, now_ms))
        case RevokeToken():
            return TokenRevoked(state.access.revoke(action.id))
        case SeedToken():
            state.access.seed(action.hash, now_ms)
        case Compact():
            history.compact(state.keys, action.revision)
    return DONE


class Machine(State):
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

    def _apply_batch(
        self, batch: CommandBatch, entry: Entry, proposer: Proposer | None
    ) -> Steps[None]:
        put, tokens, seeded = self.keys.put, self.access.tokens, self.access.seeded
        leases: tuple[int, ...]
        for count, (number, payload) in enumerate(zip(batch.numbers, batch.payloads), 1):  # noqa: B905
            command, token, leases, outcome = _decode(payload), 0, (), None
            if type(command) is AuthorizedCommand:
                token, payload, leases = command.token, command.command, command.leases
                command = _decode(payload)
            if not isinstance(command, Command):
                yield from self._run_internal(command, entry)
            elif seeded and not (token in tokens or isinstance(command.action, _NEED_NO_TOKEN)):
                outcome = Outcome.of_error(refusal(token), self.revision)
            elif command.idempotency_key:
                key, fingerprint = command.idempotency_key, _fingerprint(command, payload)
                run = self._run(command, entry, token, leases)
                outcome = yield from self._once(key, fingerprint, token, run)
            elif type(action := command.action) is Put and not (
                command.conditions or action.expiry
            ):
                outcome = Outcome(DONE, put(action.key, action.value, action.type, entry.hlc))
            else:
                outcome = yield from self._run(command, entry, token, leases)
            if proposer:
                proposer.answer(number, outcome)
            if count % 64 == 0:
                yield 64
        yield len(batch.numbers) % 64

    def _run(
        self, command: Command, entry: Entry, token: int, leases: tuple[int, ...]
    ) -> Steps[Outcome]:
        action, conditions = command.action, command.conditions
        if type(action) is Put and not (conditions or action.expiry):
            return Outcome(DONE, self.keys.put(action.key, action.value, action.type, entry.hlc))
        try:
            if leases:
                self.leases.check_owner(leases, token, only_renews=isinstance(action, Renew))
            if isinstance(action, LeaseOrLockAction):
                result = yield from lease_commands.run(action, self, entry, token)
            elif isinstance(action, _Administration):
                result = administer(action, self, hybrid.wall_ms(entry.hlc))
            else:
                budget = Budget.at_apply(self.level)
                return (yield from evaluate(action, self, budget, conditions, entry.hlc))
        except KVError as error:
            return Outcome.of_error(error, self.revision)
        return Outcome(result, self.revision)

    def _run_internal(
        self, command: Commit | Trim | lease_commands.Expire, entry: Entry
    ) -> Steps[None]:
        if isinstance(command, Commit):
            run = self._commit(command, entry)
            yield from self._once(outcome_key(command.transaction), 0, command.token, run)
        elif isinstance(command, lease_commands.Expire):
            yield from lease_commands.expire(command, self, entry)
        else:
            yield from self.keys.trim(command.before_hlc, command.history_bytes_max, _TRIM_ROWS_MAX)
            yield from self.outcomes.expire(entry.time_ms, _TRIM_ROWS_MAX)

    def _commit(self, commit: Commit, entry: Entry) -> Steps[Outcome]:
        try:
            result = yield from evaluate_commit(commit, self, entry.hlc)
        except KVError as error:
            return Outcome.of_error(error, self.revision)
        return Outcome(result, self.revision)

    def _once(
        self, key: bytes, fingerprint: int, token: int, run: Steps[Outcome]
    ) -> Steps[Outcome]:
        """Do `run` and store its outcome, unless one is already stored under this key."""
        try:
            if outcome := self.outcomes.recall(key, fingerprint, token):
                return outcome
        except KVError as error:
            return Outcome.of_error(error, self.revision)
        outcome = yield from run
        packed = Packed.of(outcome, self.level)
        self.fresh_bytes += self.outcomes.remember(key, fingerprint, packed, token)
        return outcome


def _fingerprint(command: Command, payload: bytes) -> int:
    """It hashes the command as encoded. So a field that is added to an operation would make a retry
    across an upgrade look like another request."""
    action = command.action
    return action.fingerprint if isinstance(action, Joined) else xxh3_64_intdigest(payload)
