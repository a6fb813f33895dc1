"""What no comparison with etcd can show: both APIs on the same data, sizes, tokens and failures."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kvstore.frontends.etcd.gateway import failures
from kvstore.service.core import error_for
from kvstore_cluster.waiting import Failure
from tests.auth.holders import Guarded
from tests.frontends.etcd.wire import V3, b64, form, under
from tests.frontends.rest.leases_and_locks import grant, post
from tests.wire import eventually, put


def test_keys_are_shared_and_revisions_are_one_higher(v3, v1, p):
    document = b'{"a":\n 1.0}'
    written = v1.put(p + "json", document, {"Content-Type": "application/json"}).ok["revision"]
    at = str(written + 1)
    pair = form(key=p + "json", value=document, create_revision=at, mod_revision=at, version="1")
    assert v3.get(p + "json") == pair
    assert v3.ok("kv/range", under(p))["kvs"] == [pair]
    assert v3.put(p + "text", "é") == written + 2
    v3.put(p + "bytes", b"\xff")
    v3.put(p + "json", "", ignore_value=True)
    assert [entry["type"] for entry in v1.entries(prefix=p)] == ["bytes", "json", "text"]
    assert v1.get(p + "json").body == document


def test_nested_compares_see_the_state_before_and_reads_the_writes(v3, p):
    absent = form(key=p, target="CREATE", create_revision=0)
    nested = {"compare": [absent], "success": [{"request_range": form(key=p)}]}
    reply = v3.ok("kv/txn", {"success": [{"request_put": form(key=p)}, {"request_txn": nested}]})
    inner = reply["responses"][1]["response_txn"]
    assert inner["succeeded"] and inner["responses"][0]["response_range"]["count"] == "1"


def test_a_range_is_whole_however_many_pages_it_takes(either, v1, p):
    keys = [f"{p}{n:05}" for n in range(12_000)]
    for half in keys[::2], keys[1::2]:
        assert v1.run(*(put(key, "x" * 300) for key in half)).ok
    keys = [b64(key) for key in keys]
    whole = either.ok("kv/range", under(p))
    assert [pair["key"] for pair in whole.pop("kvs")] == keys
    assert whole.keys() == {"header", "count"} and whole["count"] == "12000"
    most = either.ok("kv/range", under(p, limit=11_000, sort_order="DESCEND"))
    assert [pair["key"] for pair in most["kvs"]] == keys[:999:-1]
    assert most["more"] and most["count"] == "12000"


def test_leases_are_shared_and_a_chosen_id_is_not_given_again(v3, v1, p):
    ours = grant(v1)
    chosen = v3.grant(ID=int(ours) + 1)
    assert grant(v1) == str(int(ours) + 2)
    assert v3.error("lease/grant", {"ID": ours}) == (400, 9, "lease already exists")
    theirs = v3.grant()
    assert post(v1, f"/v1/leases/{theirs}/renew", {}).ok["ttl"] == 600
    v1.put(p + "a", "v", lease=theirs), v3.put(p + "b", lease=ours), v3.put(p + "c", lease=chosen)
    assert v3.ok("lease/timetolive", {"ID": theirs, "keys": True})["keys"] == [b64(p + "a")]
    v3.ok("lease/revoke", {"ID": ours}), v1.request("DELETE", f"/v1/leases/{theirs}")
    assert list(v1.values(prefix=p)) == [p + "c"]
    assert "TTL" not in v3.ok("lease/keepalive", {"ID": theirs})["result"]


def test_a_lease_s_keys_count_against_the_limit_on_reads(v3, p):
    lease = v3.grant()
    for part in range(5):
        keys = (f"{p}{part}/{n}/".ljust(511, "k") for n in range(8400))
        puts = [{"request_put": form(key=key, lease=lease)} for key in keys]
        v3.ok("kv/txn", {"success": puts})
    status, code, text = v3.error("lease/timetolive", {"ID": lease, "keys": True})
    assert (status, code) == (400, 3) and "reads more than" in text
    assert v3.ok("lease/timetolive", {"ID": lease})["grantedTTL"] == "600"


def test_locks_of_one_name_exclude_each_other(v3, v1, p):
    path = f"/v1/locks/{p}lock"
    fence = post(v1, path, {"ttl": 600}).ok["fence"]
    with ThreadPoolExecutor() as pool:
        locking = pool.submit(v3.ok, "lock/lock", form(name=p + "lock"))
        eventually(lambda: v1.request("GET", path).ok["waiters"])
        assert not locking.done()
        v1.request("DELETE", path, fence=fence)
        key = locking.result()["key"]
    assert post(v1, path, {"ttl": 600}).error == (409, "lock_busy")
    assert v3.ok("kv/range", {"key": key})["count"] == "1"
    v3.ok("lock/unlock", {"key": key})
    assert v1.entries(prefix=p) == []
    assert post(v1, path, {"ttl": 600}).ok["fence"] > fence


def test_a_lock_s_key_goes_with_its_claim(v3, v1, p):
    path = f"/v1/locks/{p}lock"
    v3.ok("lock/lock", form(name=p + "lock"))
    waiter = v3.open("lock/lock", form(name=p + "lock"))
    eventually(lambda: len(v1.entries(prefix=p)) == 2)
    waiter.close()
    eventually(lambda: len(v1.entries(prefix=p)) == 1)
    v1.request("DELETE", path, fence=v1.request("GET", path).ok["holders"][0]["fence"])
    assert v1.entries(prefix=p) == []


def test_unlocking_a_waiter_sends_it_to_the_back(v3, v1, p):
    def queue():
        return [claim["lease"] for claim in v1.request("GET", f"/v1/locks/{p}lock").ok["waiters"]]

    v3.ok("lock/lock", form(name=p + "lock"))
    first, second = v3.grant(), v3.grant()
    with closing(v3.open("lock/lock", form(name=p + "lock", lease=first))):
        eventually(queue)
        with closing(v3.open("lock/lock", form(name=p + "lock", lease=second))):
            eventually(lambda: queue() == [first, second])
            v3.ok("lock/unlock", form(key=f"{p}lock/{int(first):x}"))
            eventually(lambda: queue() == [second, first])


def nested(depth):
    return {"success": [{"request_txn": nested(depth - 1)}]} if depth else {}


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("kv/put", form(key="k" * 4097), "the limit is 4096"),
        ("kv/put", {"key": "Y!Q="}, "key must be base64"),
        ("kv/range", {"key": "YQ==", "limit": 1.5}, "limit must be a 64-bit integer"),
        ("kv/range", b"[" * 5000, "not JSON"),
        ("watch", b"[" * 5000, "not JSON"),
        ("watch", b"", "create_request"),
        ("kv/txn", nested(16), "nest at most 16"),
        ("kv/txn", {"success": [{}] * 200_000}, "too many operations in txn request"),
        ("kv/txn", {"success": [{"request_put": form(key="a")}] * 2}, "duplicate key"),
        ("lock/lock", form(name="n" * 4080), "at most 4079 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(v3, path, body, cause):
    status, code, text = v3.error(path, body)
    assert (status, code) == (400, 3) and cause in text


def test_the_cluster_describes_itself(v3, v1, node):
    assert v1.request("GET", "/version").ok == {"etcdserver": "3.5.30", "etcdcluster": "3.5.0"}
    [member] = v3.ok("cluster/member/list", {})["members"]
    assert member["clientURLs"] == [node]
    assert v3.ok("maintenance/status", {})["leader"] == member["ID"]
    status, code, text = v3.error("maintenance/snapshot", {})
    assert (status, code) == (501, 12) and "kvstore backup" in text
    assert v1.request("GET", "/readyz").body == v1.request("GET", "/livez").body == b"ok\n"
    assert v3.error("auth/authenticate", {}) == (400, 9, "authentication is not enabled")


def test_a_token_is_the_password_and_its_end_ends_its_watch():
    with Guarded(1, direct=True) as cluster:
        holder, stranger = cluster.admin().issue("mine/"), V3(cluster.url(1))
        assert stranger.error("kv/range", form(key="mine/a")) == (401, 16, "invalid auth token")
        assert "peerURLs" not in stranger.ok("cluster/member/list", {})["members"][0]
        login = stranger.ok("auth/authenticate", {"name": "any", "password": holder.token})
        v3 = V3(cluster.url(1), login["token"])
        for reach in form(key="other"), under("mine/", revision=1) | form(range_end="z"):
            for path, body in (
                ("kv/range", reach),
                ("kv/txn", {"failure": [{"request_range": reach}]}),
            ):
                assert v3.error(path, body) == (403, 7, "permission denied")
        with v3.watch(under("mine/")) as stream:
            stream.result()
            v3.put("mine/a", lease=v3.grant())
            assert stream.events(1)
            cluster.admin().revoke(holder)
            assert stream.message()["error"]["grpc_code"] == 16
            assert stream.message() is None


def test_only_a_write_that_cannot_take_effect_is_unavailable():
    statuses = {failure: failures.render(error_for(failure)).status for failure in Failure}
    assert statuses == {Failure.UNKNOWN: 504, Failure.UNAVAILABLE: 503, Failure.OVERLOADED: 429}
