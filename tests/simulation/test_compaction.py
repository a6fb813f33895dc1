"""Compact hides history from etcd's API alone, and has a grant of its own."""

from hashlib import sha256

from kvstore.api import operations as ops
from kvstore.state.access import id_of
from kvstore.storage.settings import StorageSettings
from kvstore_cluster.waiting import Failure
from tests.simulation.story import cluster, old_cluster, put, upgrade

ADMIN, HOLDER = (sha256(secret).digest() for secret in (b"admin", b"holder"))


def run(node, action, token=0):
    return node.sim.wait(node.write(ops.Command(action), token=token)).status


def create(node, token_hash, permits):
    made = ops.CreateToken(token_hash, "test", False, permits)
    asked = node.ask(lambda service, it: service.tokens.create(it, made), token=id_of(ADMIN))
    return node.sim.wait(asked)


def test_our_api_keeps_the_compacted_history_until_it_is_trimmed():
    sim, node = cluster(1, storage=StorageSettings(history_ms=30_000))
    for value in b"1", b"2", b"3":
        put(node, b"k", value)
    assert run(node, ops.Compact(3)) == 200
    sim.run_for(20_000)
    assert run(node, ops.Scan(b"k", revision=1)) == 410
    assert run(node, ops.Get(b"k", revision=1)) == 200
    sim.run_for(15_000)
    assert run(node, ops.Get(b"k", revision=1)) == 410


def test_the_grant_waits_for_every_member_and_allows_nothing_else():
    sim, node = old_cluster(1)
    put(node, b"k", b"1")
    assert run(node, ops.SeedToken(ADMIN)) == 200
    assert create(node, HOLDER, [ops.Privilege.COMPACT]) is Failure.UNAVAILABLE
    upgrade(node)
    sim.run_for(3000)
    writer = sha256(b"writer").digest()
    assert create(node, writer, [ops.Permit(b"", False), ops.Permit(b"", True)]).status == 200
    assert create(node, HOLDER, [ops.Privilege.COMPACT]).status == 200
    assert run(node, ops.Compact(1), id_of(writer)) == 403
    assert run(node, ops.Get(b"k"), id_of(HOLDER)) == 403
    assert run(node, ops.Compact(1), id_of(HOLDER)) == 200
