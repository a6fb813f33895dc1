"""Apply committed entries to the tables.

A command that fails has a reply, changes nothing, and never stops a node. Only the command's
origin builds that reply, unless it has to be stored.
"""

from collections.abc import Callable

import msgspec
import orjson
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from kvstore.api.errors import KVError
from kvstore.api.operations import (
    Command,
    Compact,
    Joined,
    LeaseOrLockAction,
    Put,
    Renew,
    SeedToken,
    TokenChange,
    Withdraw,
)
from kvstore.state import history, lease_commands
from kvstore.state.access import AuthorizedCommand, refusal
from kvstore.state.budget import Budget
from kvstore.state.commits import Commit, evaluate_commit, outcome_key
from kvstore.state.evaluation import evaluate
from kvstore.state.replies import Json, Reply
from kvstore.state.state import State
from kvstore.state.steps import Steps
from kvstore_cluster import levels
from kvstore_cluster.records import Entry, Position, Reign, with_reign
from kvstore_cluster.total_order.forwarder import takes_effect
from kvstore_cluster.waiting import Failure

_TRIM_ROWS_MAX = 20_000  # Per command, so that writes get their turn during a large backlog.


class Trim(Struct, array_like=True, tag=2, tag_field="op"):
    """Trim the history, and drop expired outcomes. The primary's settings travel in it."""

    before_hlc: int
    history_bytes_max: int


encode_command = msgspec.msgpack.Encoder().encode
_Payload = Command | Commit | Trim | lease_commands.Expire
_decode = msgspec.msgpack.Decoder(_Payload | AuthorizedCommand).decode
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


class Machine(State):
    def apply(self, entry: Entry, boot: int, answer: Callable[[int, object], None]) -> Steps[None]:
        """Apply an entry, and `answer` by number the commands that came from `boot`."""
        assert entry.index == self.position.index + 1
        reigns = self.position.reigns
        if entry.reign:
            reigns = with_reign(reigns, Reign(entry.index, entry.reign, self.revision))
        if entry.epoch != self.position.epoch:
            self.leases.on_new_epoch(entry.epoch, entry.time_ms)
        put, hlc = self.keys.put, entry.hlc
        tokens, seeded = self.access.tokens, self.access.seeded
        leases: tuple[int, ...]
        for batch in entry.batches:
            ours = batch.boot == boot
            if not takes_effect(batch, entry):
                for number in batch.numbers if ours else ():
                    answer(number, Failure.UNAVAILABLE)
                continue
            for count, (number, payload) in enumerate(zip(batch.numbers, batch.payloads), 1):  # noqa: B905
                command, token, leases, reply = _decode(payload), 0, (), None
                if type(command) is AuthorizedCommand:
                    token, payload, leases = command.token, command.command, command.leases
                    command = _decode(payload)
                if not isinstance(command, Command):
                    yield from self._run_internal(command, entry)
                elif seeded and not (token in tokens or isinstance(command.action, _NEED_NO_TOKEN)):
                    reply = Reply.of_error(refusal(token), self.revision)
                elif command.idempotency_key:
                    key, fingerprint = command.idempotency_key, _fingerprint(command, payload)
                    run = self._run(command, entry, token, leases)
                    reply = yield from self._once(key, fingerprint, token, run)
                elif type(action := command.action) is Put and not (
                    command.conditions or action.expiry
                ):
                    revision = put(action.key, action.value, action.type, hlc)
                    reply = _put_reply(revision) if ours else None
                else:
                    reply = yield from self._run(command, entry, token, leases, quiet=not ours)
                if ours:
                    answer(number, reply)
                if count % 64 == 0:
                    yield 64
            yield len(batch.numbers) % 64
        self.outcomes.end_entry(entry.time_ms)
        self.fresh_bytes += entry.size
        membership = entry.membership or self.position.membership
        self.position = Position(entry.index, entry.epoch, hlc, entry.time_ms, membership, reigns)
        if membership.level > levels.FIRST:
            self.leases.counters.start_digest()

    def _run(
        self,
        command: Command,
        entry: Entry,
        token: int,
        leases: tuple[int, ...],
        quiet: bool = False,
    ) -> Steps[Reply]:
        action, conditions = command.action, command.conditions
        if type(action) is Put and not (conditions or action.expiry):
            return _put_reply(self.keys.put(action.key, action.value, action.type, entry.hlc))
        if leases:
            try:
                self.leases.check_owner(leases, token, only_renews=isinstance(action, Renew))
            except KVError as error:
                return Reply.of_error(error, self.revision)
        if isinstance(action, Compact):
            return (yield from self._reply(history.compact(self.keys, action.revision), quiet))
        if isinstance(action, LeaseOrLockAction):
            return (yield from self._reply(lease_commands.run(action, self, entry, token), quiet))
        if isinstance(action, TokenChange):
            return (yield from self._reply(self._change_tokens(action, entry), quiet))
        run = evaluate(action, self, Budget.at_apply(self.level), conditions, entry.hlc, quiet)
        return (yield from self._reply(run, quiet))

    def _change_tokens(self, change: TokenChange, entry: Entry) -> Steps[Json]:
        yield 1
        return self.access.run(change, entry.hlc)

    def _run_internal(
        self, command: Commit | Trim | lease_commands.Expire, entry: Entry
    ) -> Steps[None]:
        if isinstance(command, Commit):
            run = self._reply(evaluate_commit(command, self, entry.hlc))
            yield from self._once(outcome_key(command.transaction), 0, command.token, run)
        elif isinstance(command, lease_commands.Expire):
            yield from lease_commands.expire(command, self, entry)
        else:
            yield from self.keys.trim(command.before_hlc, command.history_bytes_max, _TRIM_ROWS_MAX)
            yield from self.outcomes.expire(entry.time_ms, _TRIM_ROWS_MAX)

    def _reply(self, evaluation: Steps[Json], quiet: bool = False) -> Steps[Reply]:
        try:
            result = yield from evaluation
        except KVError as error:
            return Reply.of_error(error, self.revision)
        return Reply(200, self.revision, b"" if quiet else orjson.dumps(result))

    def _once(self, key: bytes, fingerprint: int, token: int, run: Steps[Reply]) -> Steps[Reply]:
        try:
            if reply := self.outcomes.recall(key, fingerprint, token):
                return reply
        except KVError as error:
            return Reply.of_error(error, self.revision)
        reply = yield from run
        self.fresh_bytes += self.outcomes.remember(key, fingerprint, reply, token)
        return reply


def _fingerprint(command: Command, payload: bytes) -> int:
    action = command.action
    return action.fingerprint if isinstance(action, Joined) else xxh3_64_intdigest(payload)


def _put_reply(revision: int) -> Reply:
    """What `evaluate` would answer. Plain puts skip it: every node pays for every write."""
    return Reply(200, revision, b'{"revision":%d}' % revision)
