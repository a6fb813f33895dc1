"""Replaying a stopped node's log as far as `--at`, and no further."""

import pytest
from msgspec import Raw

from kvstore.api.operations import Command, CreateToken, Put, RevokeToken, SeedToken, ValueType
from kvstore.backup.replay import At, replay
from kvstore.state.access import AuthorizedCommand, id_of
from kvstore.state.lease_commands import Expire
from kvstore.state.machine import encode_command
from kvstore.state.steps import finish
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.records import CommandBatch, Entry
from tests.state.rig import Rig

FIRST, SECOND, THIRD, APP = (bytes([n]) * 32 for n in range(1, 5))
PUT = Put(b"k", b"v", ValueType.TEXT)


def signed(action, by):
    return AuthorizedCommand(id_of(by), Raw(encode_command(Command(action))))


def create(token_hash, ttl_ms=0):
    return CreateToken(hash=token_hash, name="n", admin=True, permits=[], ttl_ms=ttl_ms)


def replayed(at, *entries):
    """Entry N is stamped N seconds after 1970."""
    machine = Rig().machine
    for index, commands in enumerate(entries, 1):
        payloads = list(map(encode_command, commands))
        batch = CommandBatch(1, 7, 1, 0, 0, list(range(len(payloads))), payloads)
        finish(replay(machine, Entry(index, 1, hybrid.at(1000 * index), 0, [batch]), at))
    return machine


@pytest.mark.parametrize(
    ("at", "revision"), [(At(0), 0), (At(2), 2), (At(4), 4), (At(None, 1.999), 3), (None, 6)]
)
def test_no_command_after_the_target_is_run_even_in_the_same_entry(at, revision):
    machine = replayed(at, [Command(PUT)] * 3, [Command(PUT)] * 3)
    assert (machine.revision, machine.keys.counters.serial) == (revision, revision)
    assert hybrid.wall_ms(machine.position.hlc) == 2000  # New revisions must outrun the old ones.


@pytest.mark.parametrize("at", [At(1), At(None, 1.5), None])
def test_the_tokens_are_those_of_the_logs_end_wherever_the_keys_stop(at):
    machine = replayed(
        at,
        [Command(PUT)],
        [Command(SeedToken(FIRST)), signed(create(SECOND), FIRST), signed(create(APP), FIRST)],
        [signed(RevokeToken(id_of(APP)), FIRST), signed(RevokeToken(id_of(FIRST)), SECOND)],
        [signed(create(THIRD, ttl_ms=1), SECOND), signed(create(APP), SECOND), Expire(5000)],
        # The cluster refused these: one comes from a revoked token, and one from an expired one.
        [signed(RevokeToken(id_of(SECOND)), FIRST), signed(RevokeToken(id_of(SECOND)), THIRD)],
    )
    assert list(machine.access.tokens) == [id_of(SECOND)]
