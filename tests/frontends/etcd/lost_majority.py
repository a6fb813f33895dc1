"""What a node says with no majority. It waits out a timeout, so only `make etcd` runs it."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.frontends.etcd.grpc_wire import Grpc
from tests.frontends.etcd.wire import V3, form
from tests.wire import Http, eventually


def test_an_unknown_outcome_is_not_a_failure(launch):
    cluster = launch(2, direct=True, flags=["--election-timeout", "2s"])
    eventually(lambda: cluster.primary() == 2)
    v3 = V3(cluster.url(2))
    v3.put("k")
    lease = v3.grant()
    cluster.pause(1)
    with ThreadPoolExecutor() as pool, Grpc(cluster.url(2)) as rpc:
        renewal = pool.submit(rpc.error, "lease/keepalive", {"ID": lease})
        read = pool.submit(v3.error, "kv/range", form(key="k"))
        assert v3.error("kv/put", form(key="k")) == (504, 4, "request timed out")
        assert read.result() == renewal.result() == (503, 14, "request timed out")
    assert v3.get("k", serializable=True)["version"] == "1"


def test_a_write_is_not_sent_on_after_its_deadline(launch):
    cluster = launch(2, direct=True)
    cluster.pause(2)
    eventually(lambda: cluster.status(1)["primary"] is None)
    with Grpc(cluster.url(1)) as hasty:
        hasty.settings["timeout"] = 0.3
        assert hasty.error("kv/put", form(key="late"))[1] in (4, 14)
    time.sleep(0.2)
    cluster.resume(2)
    (v3 := V3(cluster.url(1))).put("after")
    assert v3.get("late") is None


def test_a_watch_that_begins_during_a_failover_is_not_told_that_there_is_no_leader(launch):
    """etcd's client moves its watches to another node the moment that their own has died."""
    cluster = launch(3, direct=True, flags=["--election-timeout", "1s"])
    eventually(lambda: cluster.primary() == 3)
    cluster.pause(2)  # So that the election takes a while.
    cluster.kill(3)
    eventually(lambda: cluster.status(1)["primary"] is None)
    with Grpc(cluster.url(1), hasleader="true") as client, client.watch(form(key="k")) as stream:
        time.sleep(0.3)
        cluster.resume(2)
        assert stream.result()["created"]


def test_only_a_client_that_asks_is_told_that_there_is_no_leader(launch):
    """etcd's client gives up its watches on that text, and resumes them on any other."""
    cluster = launch(2, direct=True)
    url = cluster.url(1)
    with Grpc(url) as plain, Grpc(url, hasleader="true") as asking, asking.watch() as empty:
        with plain.watch(form(key="k")) as resumed, asking.watch(form(key="k")) as ended:
            assert resumed.result()["created"] and ended.result()["created"]
            cluster.kill(2)
            assert ended.error() == empty.error() == (14, "etcdserver: no leader")
            code, text = resumed.error()
            assert code == 14 and "no leader" not in text
        assert asking.error("kv/range", form(key="k", serializable=True))[1:] == (14, "no leader")
        assert plain.get("k", serializable=True) is None
    assert Http(url).request("GET", "/livez").status == 200
    assert Http(url).request("GET", "/readyz").status == 503
    assert Http(url).request("GET", "/readyz", exclude="linearizable_read").status == 200
