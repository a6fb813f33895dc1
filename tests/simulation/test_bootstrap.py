"""However a cluster grows and whichever disks it loses, there is never a second one."""

import pytest

from kvstore.storage.errors import StorageError
from kvstore_cluster.context import InitialPeers
from kvstore_cluster.membership.peers import Evicted
from kvstore_cluster.membership.reconfiguration import Add
from kvstore_cluster.waiting import Failure
from tests.simulation.story import cluster, get, put, said, send_get
from tests.simulation.test_membership import join, remove


def restart(node, *peers, wanted=0):
    node.initial_peers = InitialPeers.of_flags(
        {n: f"sim:{n}" for n in (node.id, *peers)}, wanted=wanted
    )
    node.kill()
    node.start()
    node.sim.run_for(1000)


def refusal_to_add(node, read_only=False):
    refusal = node.sim.wait(node.change_members(Add(99, "sim:99", read_only))).refusal
    assert 99 not in node.member.log.membership.addresses
    return refusal.reason


def id_of(sim):
    return max(node.member.log.hard_state.cluster for node in sim if node.up)


def flag(sim):
    return f"--cluster {id_of(sim):016x}"


def rivals(sim):
    sim.run_for(200)
    (agreed,) = {tuple(node.member.bootstrap.rivals) for node in sim}
    return list(agreed)


def wipe_and_start_cut_off(*nodes):
    sim = nodes[0].sim
    with sim.network.isolate(*(node.id for node in nodes)):
        for node in nodes:
            node.wipe()
        sim.start().run_for(2000)
        assert sim.wait(send_get(nodes[0], b"door")) is Failure.UNAVAILABLE
        assert not any(node.member.log.hard_state.cluster for node in nodes)


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("size", [1, 3], ids=["began alone", "shrank to one"])
def test_a_lone_node_grows_only_once_its_flags_never_found(size, read_only):
    sim, one, *others = cluster(size)
    for node in others:
        remove(node)
    put(one, b"door", b"open")
    assert flag(sim) in refusal_to_add(one, read_only)

    restart(one, wanted=id_of(sim))
    join(sim), join(sim)
    assert rivals(sim.settle()) == []
    wipe_and_start_cut_off(one)
    assert get(one, b"door") == b"open"
    assert sim.settle().primary.member.detector.spare_voters() == 1


def test_a_repair_does_not_hide_that_the_flags_would_found():
    sim, one, two, three = cluster()
    one.set_files_aside()
    sim.start().settle()
    remove(three), remove(two)
    assert flag(sim) in refusal_to_add(one)


def test_founders_stay_a_majority_until_one_of_them_never_founds():
    sim, one, two, three = cluster()
    put(one, b"door", b"open")
    assert rivals(sim) == []
    join(sim), join(sim)
    assert rivals(sim.settle()) == [1, 2, 3] and said(one, flag(sim))
    assert flag(sim) in refusal_to_add(one)

    restart(three, 1, 2, wanted=id_of(sim))
    for _ in range(2):
        join(sim)
    assert rivals(sim.settle()) == []
    wipe_and_start_cut_off(one, two, three)
    assert get(one, b"door") == b"open"


def test_wiped_founders_do_not_found_if_any_of_them_has_heard_of_the_cluster():
    sim, one, two, three = cluster()
    four = join(sim)
    sim.settle()
    with sim.network.cut([(four.id, one.id), (four.id, two.id)]):
        for node in one, two, three:
            node.wipe()
        three.start()
        sim.run_for(200)
        sim.start().run_for(2000)
        assert not one.member.log.hard_state.cluster


def test_a_cluster_that_grew_with_flags_that_found_starts_and_warns(monkeypatch):
    sim, one = cluster(1)
    two, _ = join(sim), join(sim)
    put(two, b"door", b"open")
    restart(one)
    assert rivals(sim.settle()) == [1] and said(one, flag(sim)) and said(two, flag(sim))

    monkeypatch.setattr(sim.referee, "observe", lambda server: None)  # It knows one cluster.
    one.wipe()
    with sim.network.isolate(one.id):  # If it heard the others first, it would join them.
        one.start()
        sim.run_for(200)
    with pytest.raises(Evicted, match=f"founded one alone.*{two.member.log.hard_state.cluster:x}"):
        sim.run_for(1000)
    assert get(two, b"door") == b"open"


def test_a_wrong_cluster_id_is_refused_and_leaves_no_mark_on_an_empty_disk():
    sim, one, _, _ = cluster()
    with pytest.raises(StorageError, match="but --cluster is 0000000000000007"):
        restart(one, wanted=7)
    one.wipe()
    restart(one, wanted=7)
    assert said(one, "ignoring node") and not one.member.log.hard_state.cluster
    restart(one, wanted=id_of(sim))
    assert sim.settle().primary.member.detector.spare_voters() == 1
