"""Lost replies, dead nodes and elections."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kvstore import AsyncClient, Client, DiskFull, OutcomeUnknown, ReplyForgotten, Unavailable
from kvstore.api.limits import STALL_S, WRITE_TIMEOUT_S_MAX
from kvstore.client.core import resend_window
from kvstore.state.outcomes import RETENTION_MS
from kvstore_cluster.total_order.forwarder import COMMAND_AGE_MS_MAX
from tests.client.harness import Proxy, dead_url, eventually, lose_reply, lose_request, refuse

BUSY = refuse(503, "unavailable")


def gateway_page(forward):
    forward()
    return 503, {}, b"<h1>Service Unavailable</h1>"


def test_a_write_whose_reply_is_lost_happens_once(proxied, proxy):
    proxy.script = [lose_reply, BUSY, lose_request, gateway_page]
    assert proxied.add("n") == 1
    assert proxied.add("n") == 2
    *first, second = [seen.headers["Idempotency-Key"] for seen in proxy.seen]
    assert first == 5 * first[:1]
    assert first[0] < second


@pytest.mark.parametrize("doubt", [lose_reply, gateway_page, refuse(504, "outcome_unknown")])
@pytest.mark.parametrize(
    "afterwards",
    [
        BUSY,
        refuse(403, "forbidden"),
        refuse(400, "invalid_request", incomplete=True),
        refuse(422, "idempotency_mismatch"),
    ],
)
def test_no_refusal_settles_a_write_that_is_in_doubt(connect, proxy, doubt, afterwards):
    proxy.script, proxy.then = [doubt], afterwards
    with pytest.raises(OutcomeUnknown):
        connect(proxy.url, discover=False, timeout=0.1).add("n")


def test_a_write_whose_reply_is_forgotten_is_known_to_have_been_applied(proxied, proxy):
    proxy.script = [lose_reply, refuse(504, "reply_forgotten", revision=7)]
    with pytest.raises(ReplyForgotten) as raised:
        proxied.add("n")
    assert (raised.value.revision, len(proxy.seen)) == (7, 2)


@pytest.mark.parametrize("clock", ["monotonic", "time"])
@pytest.mark.parametrize("looks_before_the_sleep", [0, 1])
def test_a_write_is_not_resent_once_its_key_may_be_forgotten(
    proxied, proxy, monkeypatch, clock, looks_before_the_sleep
):
    """The process is suspended before it decides to resend, or else while it connects."""
    real, slept_s = getattr(time, clock), iter((1 + looks_before_the_sleep) * [0])
    monkeypatch.setattr(resend_window, clock, lambda: real() + next(slept_s, 600))
    proxy.script = [lose_reply]
    with pytest.raises(OutcomeUnknown):
        proxied.add("n")
    assert len(proxy.seen) == 1


def test_the_window_for_resending_ends_before_any_copy_can_outlive_the_key():
    last_applied_s = resend_window.WINDOW_S + WRITE_TIMEOUT_S_MAX + COMMAND_AGE_MS_MAX / 1000
    assert last_applied_s + 2 * STALL_S < RETENTION_MS / 1000


def test_the_http_library_hides_no_attempt(connect, proxy):
    """If it resent by itself, the refusal would be all that the client saw."""
    proxy.script, proxy.then = [lose_reply], refuse(507, "disk_full")
    with pytest.raises(OutcomeUnknown):
        connect(proxy.url, discover=False, timeout=0.1).put("k", bytes(2 << 20))


def test_what_changed_nothing_says_so(connect, proxy):
    db = connect(proxy.url, discover=False, timeout=0.2)
    proxy.then = BUSY
    with pytest.raises(Unavailable):
        db.add("n")
    proxy.then = lose_reply
    with pytest.raises(Unavailable):
        db.get("n")


def test_a_reply_is_read_however_a_proxy_frames_it_and_resent_if_cut(connect):
    body = b'{"results":[{"revision":7}]}'
    ok, sized = b"HTTP/1.1 200 OK\r\n", b"Content-Length: %d\r\n\r\n" % len(body)
    chunks = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    with closing(Proxy(None)) as proxy:
        db = connect(proxy.url, discover=False)
        for number, rest in enumerate((sized + body, chunks, b"Connection: close\r\n\r\n" + body)):
            proxy.script = [lambda _: ok + sized + body[:-1]]
            proxy.then = lambda _, n=number, rest=rest: ok + b"kv-token: a.%d\r\n" % n + rest
            assert (db.put("k", 1), db.token) == (7, f"a.{number}")


def test_a_full_disk_is_not_waited_out(proxied, proxy):
    proxy.script = [refuse(507, "disk_full")]
    with pytest.raises(DiskFull):
        proxied.put("k", 1)


@pytest.mark.parametrize("discover", [True, False])
def test_a_dead_url_is_passed_over_or_reported_at_once(connect, url, discover):
    with dead_url() as dead:
        assert connect([dead, url], discover=discover).add("n") == 1
        with pytest.raises(Unavailable, match=dead):
            connect(dead, discover=discover, timeout=300).add("n")


def test_an_advertised_address_is_used_only_if_it_is_of_the_same_cluster(connect, proxy, url):
    def status(cluster):
        members = [{"id": 1, "url": url}, {"id": 2, "url": None}]
        view = {"id": 2, "primary": 1, "cluster": cluster, "members": members}
        return lambda forward: (200, {}, json.dumps(view).encode())

    for cluster, is_direct in ((connect(url).status()["cluster"], True), ("another", False)):
        proxy.script, proxy.seen = [status(cluster)], []
        connect(proxy.url).put("k", 1)
        assert all(seen.method == "GET" for seen in proxy.seen) == is_direct


def test_clients_follow_the_primary_and_repeat_nothing_across_elections(launch, connect_as):
    cluster, primary, survivor = launch(3, direct=True), 3, 1
    eventually(lambda: cluster.primary() == primary == cluster.status(survivor)["primary"])
    clients = [
        connect_as(kind, cluster.url(survivor), timeout=60) for kind in (Client, AsyncClient)
    ]
    assert [db.status()["id"] for db in clients] == [primary, primary]

    with closing(Proxy(cluster.url(primary))) as proxy:

        def lose_reply_and_primary(forward):
            forward()
            cluster.kill(primary)
            proxy.target = cluster.url(survivor)

        proxy.script = [lose_reply_and_primary]
        assert connect_as(Client, proxy.url, discover=False, timeout=60).add("n") == 1
    assert [db.add("n") for db in clients] == [2, 3]

    cluster.start(primary)
    cluster.wait_until_healthy()
    primary = cluster.primary()
    clients = [connect_as(kind, cluster.url(primary), timeout=60) for kind in (Client, AsyncClient)]

    def count(turn):
        if turn == 100:
            cluster.kill(primary)
        return clients[turn % 2].add("m")

    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(count, range(200))) == list(range(1, 201))
