"""Elections, and locks beside the clients that build theirs from keys."""

from concurrent.futures import ThreadPoolExecutor

from tests.frontends.etcd.wire import Stream, b64, form, under
from tests.wire import eventually


def count(client, prefix):
    return int(client.ok("kv/range", under(prefix)).get("count", 0))


def test_leaders_take_turns_and_an_observer_sees_each_value(either, v3, p):
    name = form(name=p + "vote")
    first = either.ok("election/campaign", name | form(value="a", lease=either.grant()))["leader"]
    opened = either.open("election/observe", name)
    with Stream(opened) if either is v3 else opened as observer, ThreadPoolExecutor() as pool:
        assert observer.result()["kv"]["value"] == b64("a")
        second = pool.submit(either.ok, "election/campaign", name | form(value="d"))
        eventually(lambda: count(either, p) == 2)
        for value in "bc":
            either.ok("election/proclaim", form(leader=first, value=value))
        assert not second.done()
        either.ok("lease/revoke", {"ID": first["lease"]})
        assert [observer.result()["kv"]["value"] for _ in "bcd"] == list(map(b64, "bcd"))
    assert either.error("election/proclaim", {"leader": first})[1:] == (2, "election: not leader")
    either.ok("election/resign", {"leader": second.result()["leader"]})
    assert either.error("election/leader", name)[1:] == (2, "election: no leader")


def test_a_candidate_that_goes_leaves_the_queue(either, p):
    either.ok("election/campaign", form(name=p + "vote"))
    waiting = either.open("election/campaign", form(name=p + "vote"))
    eventually(lambda: count(either, p) == 2)
    waiting.close()
    eventually(lambda: count(either, p) == 1)


def test_a_candidate_whose_lease_has_ended_does_not_win(rpc, p):
    leader, lease = rpc.ok("election/campaign", form(name=p + "vote"))["leader"], rpc.grant()
    with rpc.open("election/campaign", form(name=p + "vote", lease=lease)) as waiting:
        eventually(lambda: count(rpc, p) == 2)
        rpc.ok("lease/revoke", {"ID": lease})
        rpc.ok("election/resign", {"leader": leader})
        assert waiting.error() == (2, "election: not leader")


def test_a_lock_is_not_granted_to_a_call_that_has_just_been_cancelled(rpc, p):
    """Its client would never unlock it, and goes on renewing the lease."""
    held, lease = rpc.ok("lock/lock", form(name=p + "lock")), rpc.grant()
    with rpc.open("lock/lock", form(name=p + "lock", lease=lease)):
        eventually(lambda: count(rpc, p) == 2)
    rpc.put("elsewhere")  # By its end, the node has seen the cancellation.
    rpc.ok("lock/unlock", {"key": held["key"]})
    assert count(rpc, p) == 0


def test_a_lock_waits_for_one_that_was_built_from_keys(rpc, p):
    rpc.put(p + "lock/abc")  # As etcdctl takes a lock.
    with ThreadPoolExecutor() as pool:
        locking = pool.submit(rpc.ok, "lock/lock", form(name=p + "lock"))
        eventually(lambda: count(rpc, p) == 2)
        rpc.put(p + "lock/abc")
        released = rpc.ok("kv/deleterange", form(key=p + "lock/abc"))
        assert int(locking.result()["header"]["revision"]) >= int(released["header"]["revision"])
