"""The feature level rises once every member can follow it, and not before."""

import pytest

from kvstore.api.errors import NeedsUpgrade
from kvstore_cluster.membership.reconfiguration import Add
from tests.simulation.simulation import Simulation
from tests.simulation.story import FORGETFUL, cluster, get, old_cluster, put, said, upgrade


def levels(sim):
    return {(server.node.apply_loop.machine.level, server.format) for server in sim}


def test_a_new_cluster_starts_at_the_newest_level():
    sim, *_ = cluster()
    assert levels(sim) == {(2, 2)}


def test_a_cluster_that_is_founded_with_an_old_node_starts_at_its_level():
    sim = Simulation()
    sim.servers[2].level_max = 1
    sim.start().settle().run_for(3000)
    assert levels(sim) == {(1, 1)}


@pytest.mark.parametrize("size", [1, 3, 5])
def test_the_level_rises_with_the_last_upgrade_and_outlasts_a_power_cut(size):
    sim, *nodes = old_cluster(size)
    for node in nodes:
        sim.run_for(1000)
        assert levels(sim) == {(1, 1)}
        upgrade(node)
    sim.run_until(lambda: levels(sim) == {(2, 2)})
    sim.run_until(lambda: all(said(node, "the feature level is now 2") for node in nodes))
    for node in nodes:
        node.cut_power()
    assert levels(sim.start().settle()) == {(2, 2)}


def test_a_new_feature_is_refused_with_the_name_of_the_old_member():
    sim, one, two, three = old_cluster()
    upgrade(one, three)
    with pytest.raises(NeedsUpgrade, match=r"but node 2 runs an older one$"):
        one.service.require_level("this")
    two.kill()
    sim.run_for(3000)
    with pytest.raises(NeedsUpgrade, match=r"but node 2 is unreachable$"):
        one.service.require_level("this")
    assert one.member.context.level == 1


def test_a_member_without_a_vote_holds_the_level_back_too():
    sim, *nodes = old_cluster()
    reader = sim.new_server(read_only=True)
    reader.kill()
    reader.level_max = 1
    reader.start()
    sim.wait(nodes[0].change_members(Add(reader.id, "sim:4", read_only=True)))
    upgrade(*nodes)
    sim.run_for(3000)
    assert levels(sim) == {(1, 1)}
    upgrade(reader)
    sim.run_until(lambda: levels(sim) == {(2, 2)})


def test_a_node_that_copies_the_state_gets_the_level_with_it():
    sim, one, two, three = old_cluster(storage=FORGETFUL)
    upgrade(one, two, three)
    for number in range(20):
        put(three, b"k", b"%d" % number)
        sim.run_for(20)
    one.wipe()
    sim.start().settle()
    assert said(one, "copied the state") and get(one, b"k") == b"19"
    assert levels(sim) == {(2, 2)}
