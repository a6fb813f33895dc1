"""A node takes fewer writes while it cannot keep up with applying them."""

from kvstore_cluster.timers import MIB
from kvstore_cluster.waiting import Failure
from tests.simulation.story import cluster, get, put, send_put


def test_a_node_whose_apply_lags_takes_less_then_nothing_then_all_again():
    sim, a, b, _ = cluster()
    a.node.apply_loop.flusher.held = True
    put(b, b"door", b"open")
    sim.run_for(1500)
    taken = send_put(a, b"large", bytes(MIB))
    sim.run_for(10)
    assert sim.wait(send_put(a, b"refused", b"")) is Failure.OVERLOADED
    assert sim.wait(taken) is Failure.UNKNOWN
    assert sim.wait(send_put(a, b"refused", b"")) is Failure.OVERLOADED
    a.node.apply_loop.flusher.held = False
    sim.settle()
    sim.run_for(100)
    put(a, b"door", b"shut")
    assert get(b, b"refused") is None
