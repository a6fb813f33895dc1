"""A member that has confirmed a revocation never honours that token again."""

from hashlib import sha256

from kvstore.api.operations import Add, Command, RevokeToken, SeedToken, Txn
from kvstore.state import repeats
from kvstore.state.access import id_of
from kvstore.storage.settings import StorageSettings
from tests.simulation.story import cluster

ADMIN, LEAKED = b"admin", b"leaked"


def test_a_member_that_restarts_alone_before_its_next_flush_still_refuses_the_token():
    sim, one, two, three = cluster(storage=StorageSettings(flush_ms=1e9))
    admin, leaked = (sha256(token).digest() for token in (ADMIN, LEAKED))
    for token_hash in admin, leaked:
        assert sim.wait(one.write(Command(SeedToken(token_hash)))).status == 200
    sim.settle()
    index = one.member.applied
    sim.run_until(lambda: one.node.apply_loop.flusher.has_flushed(index))

    assert (
        sim.wait(three.write(Command(RevokeToken(id_of(leaked))), token=id_of(admin))).status == 200
    )
    authenticator = three.node.authenticator
    index = authenticator.committed
    sim.run_until(lambda: not authenticator.unconfirmed(index))

    for node in one, two, three:
        node.kill()
    one.start()
    sim.run_until(lambda: one.node)
    assert id_of(leaked) in one.node.apply_loop.machine.access.tokens  # Its state has gone back.
    assert one.node.authenticator.find(ADMIN)
    assert not one.node.authenticator.find(LEAKED)


def test_a_member_confirms_a_revocation_only_once_it_is_on_its_disk():
    sim, one, two, three = cluster()
    admin, leaked = (sha256(token).digest() for token in (ADMIN, LEAKED))
    for token_hash in admin, leaked:
        assert sim.wait(one.write(Command(SeedToken(token_hash)))).status == 200
    sim.settle()

    one.log_thread.pause()
    assert (
        sim.wait(three.write(Command(RevokeToken(id_of(leaked))), token=id_of(admin))).status == 200
    )
    asked, own = (node.node.authenticator for node in (three, one))
    index, heard = asked.committed, three.member.detector.peers[one.id]
    sim.run_until(
        lambda: heard.heartbeat.applied >= index and two.id not in asked.unconfirmed(index)
    )
    assert one.member.log.durable < index
    assert one.id in asked.unconfirmed(index) and one.id in own.unconfirmed(index)

    one.log_thread.resume()
    sim.run_until(lambda: not asked.unconfirmed(index) and not own.unconfirmed(index))


def test_a_member_that_restarts_alone_before_it_has_flushed_any_token_still_asks_for_one():
    sim, one, two, three = cluster(storage=StorageSettings(flush_ms=1e9))
    sim.settle()
    one.state_writer.pause()
    assert sim.wait(three.write(Command(SeedToken(sha256(ADMIN).digest())))).status == 200
    sim.run_until(lambda: one.member.log.durable >= three.member.log.commit)

    for node in one, two, three:
        node.kill()
    one.start()
    sim.run_until(lambda: one.node)
    one.node.authenticator.advance()
    assert not one.node.authenticator.is_seeded
    assert one.node.authenticator.is_on


def test_a_token_that_ends_while_its_reply_is_rebuilt_learns_only_the_revision(monkeypatch):
    sim, one = cluster(1)
    admin, leaked = (sha256(token).digest() for token in (ADMIN, LEAKED))
    for token_hash in admin, leaked:
        assert sim.wait(one.write(Command(SeedToken(token_hash)))).status == 200
    command, answer = Command(Txn([], [Add(b"n", 1)] * 3000), b"once"), repeats.answer
    first = sim.wait(one.write(command, token=id_of(leaked)))

    def answer_and_revoke(stored, command, state):
        state.access.revoke(id_of(leaked))
        return answer(stored, command, state)

    monkeypatch.setattr(repeats, "answer", answer_and_revoke)
    error = sim.wait(one.write(command, token=id_of(leaked))).result.error()
    assert (error.code, error.revision) == ("reply_forgotten", first.revision)
