"""A call to the primary is repeated until it is answered, and a large one if it was lost."""

from kvstore.api.limits import MIB
from kvstore.api.operations import Put, ValueType
from tests.simulation.scripting import Tx
from tests.simulation.story import cluster, get

LARGE = Put(b"k", b"v" * MIB, ValueType.TEXT)


def test_a_large_call_that_is_lost_arrives_in_the_end():
    sim, one, *_ = cluster()
    with sim.network.drop(lambda packet: packet.kind == "Fragment"):
        transaction = Tx(one, "2pl", LARGE)
        sim.run_for(1000)
    assert transaction.began.in_the_end().ok and transaction.commit().ok
    assert get(one, b"k") == LARGE.value


def test_a_large_call_goes_to_a_new_primary_at_once():
    sim, one, two, three = cluster()
    with sim.network.drop(lambda packet: packet.kind == "Fragment"):
        transaction = Tx(one, "2pl", LARGE)
        sim.run_for(6000)
    three.kill()
    sim.run_until(lambda: two.leading)
    assert transaction.began.ok
