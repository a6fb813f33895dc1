"""A linearizable read never misses an acknowledged write."""

from kvstore_cluster.waiting import Failure
from tests.simulation.story import cluster, get, put, send_get


def test_a_deposed_primary_does_not_answer_a_fresh_read_on_old_confirmations():
    sim, _, two, three = cluster()
    put(three, b"door", b"shut")
    held = [
        sim.network.hold(lambda packet, peer=peer: packet[:3] == (peer, 3, "Confirm"))
        for peer in three.peers
    ]
    send_get(three, b"door")
    sim.run_for(2 * sim.timers.heartbeat_ms)
    assert all(confirmations.kept for confirmations in held)
    three.process.pause()

    # All that it will hear is what was held, so it cannot learn of the new epoch.
    with sim.network.drop(lambda packet: packet.receiver == 3 and packet.kind != "Confirm"):
        sim.run_until(lambda: sim.primary is two)
        put(two, b"door", b"open")
        three.process.resume()
        fresh = send_get(three, b"door")
        for confirmations in held:  # One peer's end the first barrier, and the other's meet ours.
            sim.run_for(1)
            assert three.leading
            confirmations.lift()
        assert sim.wait(fresh) is Failure.UNAVAILABLE
    assert get(three, b"door") == b"open"
    put(three, b"door", b"ajar")


def test_a_new_primary_serves_no_read_before_it_has_committed_an_entry_of_its_own():
    sim, *_, four, five = cluster(5)  # Of three nodes, a replica would conclude the commit itself.
    with sim.network.drop(lambda packet: packet.kind == "CommitIndex"):
        put(five, b"door", b"open")
        five.cut_power()
        sim.run_for(10)
    assert sim.wait(send_get(four, b"door", token=0)) is None

    with sim.network.drop(lambda packet: packet.kind == "Ack"):
        sim.run_until(lambda: sim.primary)
        read = send_get(sim.primary, b"door")
        sim.run_for(1000)
        assert not read.done
    assert sim.wait(read) == b"open"
    put(four, b"door", b"shut")


def test_a_node_that_is_cut_off_serves_only_the_causal_reads_that_it_has_caught_up_with():
    sim, one, two, _ = cluster()
    put(one, b"door", b"shut")
    with sim.network.isolate(one.id):
        put(two, b"door", b"open")
        assert get(one, b"door") is Failure.UNAVAILABLE
        assert sim.wait(send_get(one, b"door", token=1)) == b"shut"
        ahead = send_get(one, b"door", token=2)
        sim.run_for(1000)
    assert sim.wait(ahead) == b"open"
