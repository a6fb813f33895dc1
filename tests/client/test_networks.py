"""Hung addresses, forgetful balancers and distant nodes.

Each call has far less time than it would need to wait out the trouble, so succeeding is the test.
"""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from kvstore import Unavailable
from kvstore.client.core import sender
from tests.client.harness import PATIENCE_S, Balancer, eventually, hung_url


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(sender, "_PATIENCE_S_MAX", 0.1)


@pytest.mark.parametrize("threads", [1, 8])
def test_connections_that_a_balancer_has_forgotten_cost_no_call(connect, url, threads):
    with Balancer(url, delay_s=0.05) as balancer, ThreadPoolExecutor(threads) as pool:
        db = connect(balancer.url, discover=False, timeout=5)
        list(pool.map(lambda _: db.status(), range(threads)))
        balancer.forget()
        balancer.delay_s = 0
        time.sleep(0.1 if threads == 1 else 0)
        assert [db.add("n") for _ in range(4)] == [1, 2, 3, 4]
        assert balancer.count(b"/v1/status") > threads  # A probe found it out, and no timeout.


@pytest.mark.parametrize("discover", [True, False])
def test_hung_addresses_leave_time_for_one_that_answers(connect, url, monkeypatch, discover):
    monkeypatch.setattr(sender, "PROBE_S", 1000 if discover else 1)
    with ExitStack() as stack:
        hung = [stack.enter_context(hung_url()) for _ in range(2)]
        db = connect([*hung, url], discover=discover, timeout=2.4 if discover else 3)
        assert db.add("n") == 1


def test_a_large_write_leaves_a_node_that_has_stopped_reading(connect, url):
    with hung_url() as first, hung_url() as second:
        assert connect([first, second, url], discover=False, timeout=4).put("k", bytes(4 << 20))


def test_a_slow_request_is_not_sent_again_while_its_node_answers(connect, proxy, url):
    proxy.script = [lambda forward: time.sleep(0.4) or forward()]
    assert connect([proxy.url, url], discover=False).add("n") == 1
    assert [seen.method for seen in proxy.seen].count("POST") == 1


@pytest.fixture
def names(monkeypatch):
    """Made-up host names, each with a function that gives its addresses."""
    names, real = {}, socket.getaddrinfo

    def look_up(host, *arguments, **options):
        name = host.decode() if isinstance(host, bytes) else host
        hosts = names[name]() if name in names else [host]
        return [info for it in hosts for info in real(it, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return names


def test_a_name_is_reached_at_whichever_of_its_addresses_answers(connect, url, names):
    port = urlsplit(url).port
    names["localhost"] = lambda: ["127.0.0.3", "127.0.0.2", "127.0.0.1"]  # Refused, hung, well.
    with hung_url("127.0.0.2", port):
        assert connect(f"http://localhost:{port}", discover=False, timeout=4).add("n") == 1


def test_a_lookup_that_hangs_leaves_time_for_another_url(connect, url, names):
    ended = threading.Event()
    names["stuck.test"] = lambda: ended.wait(PATIENCE_S) and ["127.0.0.1"]
    try:
        assert connect(["http://stuck.test:1", url], discover=False, timeout=4).add("n") == 1
    finally:
        ended.set()


@pytest.mark.parametrize("discover", [True, False])
def test_causal_reads_and_sessions_move_to_the_quickest_node(connect, url, discover):
    with Balancer(url, delay_s=0.06) as far:
        db = connect([far.url, url], discover=discover)
        session = db.session("nearest")
        db.put("k", 1)

        def reads_stay_near():
            before = far.count(b"causal") + far.count(b"/v1/sessions")
            assert (db.get("k", consistency="causal"), session.get("k")) == (1, None)
            return far.count(b"causal") + far.count(b"/v1/sessions") == before

        eventually(reads_stay_near)


def test_a_watch_whose_stream_never_begins_gives_up_in_time(connect, proxy):
    proxy.script = [lambda forward: forward()]
    proxy.then = lambda _: (200, {}, b"<h1>Please sign in</h1>\n")
    with pytest.raises(Unavailable, match="could not start"):
        connect(proxy.url, discover=False, timeout=0.3).watch("k")
