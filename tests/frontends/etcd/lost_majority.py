"""What a node says with no majority. It waits out a timeout, so only `make etcd` runs it."""

from concurrent.futures import ThreadPoolExecutor

from tests.frontends.etcd.wire import V3, form
from tests.wire import eventually


def test_an_unknown_outcome_is_not_a_failure(launch):
    cluster = launch(2, direct=True, flags=["--election-timeout", "2s"])
    eventually(lambda: cluster.primary() == 2)
    v3 = V3(cluster.url(2))
    v3.put("k")
    cluster.pause(1)
    with ThreadPoolExecutor() as pool:
        read = pool.submit(v3.error, "kv/range", form(key="k"))
        assert v3.error("kv/put", form(key="k")) == (504, 4, "request timed out")
        assert read.result()[:2] == (503, 14)
    assert v3.get("k", serializable=True)["version"] == "1"
