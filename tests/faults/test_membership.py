"""Real nodes join, lose their disks and are removed, while writes go on."""

import shutil
from contextlib import suppress

from kvstore.testing import ClusterError
from tests.faults.load import Load
from tests.frontends.rest.streams import brief, watch
from tests.wire import Http, eventually


def voters(cluster, node):
    return [member["id"] for member in cluster.status(node)["members"] if member["voting"]]


def remove(cluster, node, through):
    return Http(cluster.url(through)).request("DELETE", f"/v1/members/{node}", timeout=60)


def test_one_node_grows_to_three_and_five_and_can_then_lose_two(launch):
    cluster = launch(1, direct=True)
    cluster.join()  # This restarts node 1, with --cluster.
    with Load(cluster, [1]) as load:
        for size in (3, 5):
            while len(cluster.ids) < size:
                cluster.join(through=cluster.ids[-1])
            eventually(lambda size=size: cluster.status(size)["can_lose"] == size // 2)
            load.goes_on()
        eventually(lambda: voters(cluster, 1) == cluster.ids)
    assert load.failures == []
    cluster.kill(1, 2)
    load.check(*cluster.urls[2:])


def test_a_wiped_node_with_its_old_flags_gets_its_vote_back(launch):
    cluster = launch(direct=True)
    with Load(cluster, [2]) as load:
        load.goes_on()
        cluster.kill(3)
        shutil.rmtree(cluster.data(3))
        cluster.start(3)
        eventually(lambda: cluster.status(3)["role"] != "joining")
        eventually(lambda: voters(cluster, 2) == [1, 2, 3])
        cluster.kill(1)
        load.goes_on()
    assert load.failures == []
    eventually(lambda: "will not vote until it has caught up" in cluster.log(3))
    load.check(*cluster.urls[1:])


def test_a_removal_must_leave_a_majority_and_a_removed_node_stops(launch):
    cluster = launch(direct=True)
    with Load(cluster, [2]) as load:
        load.goes_on()
        cluster.kill(1)
        eventually(lambda: all(cluster.status(node)["can_lose"] == 0 for node in (2, 3)))
        assert remove(cluster, 3, through=2).error == (409, "would_lose_majority")
        assert [member["id"] for member in remove(cluster, 1, through=2).ok["members"]] == [2, 3]

        with suppress(ClusterError):  # It may stop before it is seen to listen.
            cluster.start(1)
        eventually(lambda: not cluster.is_running(1))
        assert voters(cluster, 2) == [2, 3]

        assert remove(cluster, 3, through=3).ok
        eventually(lambda: not cluster.is_running(3))
        load.goes_on()
    assert load.failures == []
    assert all("has been removed from the cluster" in cluster.log(node) for node in (1, 3))
    load.check(cluster.url(2))


def test_a_read_only_member_serves_reads_and_watches_and_never_votes(launch):
    cluster = launch(2, direct=True)
    with Load(cluster, [1]) as load:
        reader = Http(cluster.url(cluster.join(read_only=True)))
        with watch(reader, prefix="door") as stream:
            assert Http(cluster.url(1)).put("door", "open", timeout=60).ok
            assert reader.get("door", timeout=60).body == b"open"
            assert brief(stream.change()) == [("put", "door", "open")]
        load.goes_on()
    assert load.failures == []
    load.check(*cluster.urls)
    assert voters(cluster, 3) == [1, 2]
    cluster.kill(1)  # Two of three are left, but only one of two voters.
    assert reader.get("door", timeout=0.5).error == (503, "unavailable")


def test_a_node_that_began_alone_founds_nothing_when_it_loses_its_disk(launch):
    one = Http((cluster := launch(1)).url(1))
    assert one.put("door", "open", timeout=60).ok
    cluster.join(), cluster.join()
    eventually(lambda: cluster.status(1)["can_lose"] == 1)
    assert b"kvstore_rival_founders 0" in one.request("GET", "/metrics").body

    cluster.partition(1)
    cluster.kill(1)
    shutil.rmtree(cluster.data(1))
    cluster.start(1)
    assert one.get("door", timeout=0.5).error == (503, "unavailable")
    assert cluster.status(1)["cluster"] is None
    cluster.heal()
    assert one.get("door", timeout=60).body == b"open"
