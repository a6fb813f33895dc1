"""A member that has confirmed a revocation never honours that token again."""

from hashlib import sha256

from cluster.sim.scheduler import Future
from kvstore.api.operations import Command, RevokeToken, SeedToken
from kvstore.policy import Policy
from kvstore.state.access import id_of
from tests.simulation.story import cluster

ADMIN, LEAKED = b"admin", b"leaked"


def test_a_member_that_restarts_alone_before_its_next_flush_still_refuses_the_token():
    sim, one, two, three = cluster(policy=Policy(flush_ms=1e9))
    admin, leaked = (sha256(token).digest() for token in (ADMIN, LEAKED))
    for token_hash in admin, leaked:
        assert sim.wait(one.write(Command(SeedToken(token_hash)))).status == 200
    sim.settle()
    index = one.member.applied
    sim.run_until(lambda: one.node.replica.flusher.has_flushed(index))

    revoke, deadline_ms = Command(RevokeToken(id_of(leaked))), three.clock.monotonic_ms + 5000
    three.node.service.write(revoke, deadline_ms, reply := Future(), token=id_of(admin))
    assert sim.wait(reply).status == 200
    doorkeeper = three.node.service.doorkeeper
    index = doorkeeper.committed
    sim.run_until(lambda: not doorkeeper.unconfirmed(index))

    for node in one, two, three:
        node.kill()
    one.start()
    sim.run_until(lambda: one.node)
    assert id_of(leaked) in one.node.replica.machine.access.tokens  # Its state has gone back.
    assert one.node.service.doorkeeper.find(ADMIN)
    assert not one.node.service.doorkeeper.find(LEAKED)
