"""The rows that are driven from Python refuse a store that did not do its work."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

import pytest

from bench.compare.drivers import closed_loop, http_client, open_loop
from bench.compare.drivers.latency import Latency
from bench.compare.errors import BenchError
from bench.compare.scenarios import grpc, transfers
from bench.compare.scenarios.locks import CriticalSection
from bench.compare.systems.base import Request

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
REQUEST = Request("GET", "/", expect=b"ready")


@contextmanager
def node(reply: bytes) -> Iterator[str]:
    """Sends `reply` to one request, and then stays silent."""

    def serve() -> None:
        with server.accept()[0] as connection:
            connection.recv(1024)
            connection.sendall(reply)
            while connection.recv(1024):
                pass

    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := Thread(target=serve)).start()
        yield f"http://127.0.0.1:{server.getsockname()[1]}"
        thread.join()


def test_replies_are_read_whatever_their_framing(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(http_client, "_RECEIVE_BYTES", 3)
    chunked = CHUNKED + b"3\r\nrea\r\n2\r\ndy\r\n0\r\nTrailer: 1\r\n\r\n"
    refusal = b"HTTP/1.1 503 No\r\nContent-Length: 5\r\n\r\nready"
    with node(chunked + refusal) as url, http_client.Connection(url) as connection:
        assert connection.call(REQUEST) == b"ready"
        with pytest.raises(BenchError, match="503 b'ready'"):
            connection.reply()


def test_an_event_cut_between_reads_counts_once(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(http_client, "_RECEIVE_BYTES", 3)
    with (
        node(CHUNKED + b"ready" + b" event" * 5) as url,
        http_client.Watch(url, REQUEST, b"event") as it,
    ):
        it.await_total(5)


@pytest.mark.parametrize("events", [1, 3])
def test_a_missing_or_extra_event_is_refused(events: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(http_client, "REPLY_TIMEOUT_S", 0.5)
    with (
        node(CHUNKED + b"ready" + b" event" * events) as url,
        http_client.Watch(url, REQUEST, b"event") as watch,
        pytest.raises(BenchError, match=f"got {events} events, not 2"),
    ):
        watch.await_total(2)


def test_an_open_loop_counts_the_wait_for_a_connection(monkeypatch: pytest.MonkeyPatch) -> None:
    class Slow:
        """Takes a second of a made-up clock over each reply."""

        now = 0

        def send(self, request): ...

        def reply(self):
            self.now += 1

    slow = Slow()
    monkeypatch.setattr(open_loop, "monotonic", lambda: slow.now)
    monkeypatch.setattr(open_loop.select, "select", lambda busy, *_: (busy, [], []))
    assert open_loop.delays_s([slow], [REQUEST] * 3, rate=2) == [1, 1.5, 2]


def test_grpc_calls_that_failed_are_refused() -> None:
    output = "Summary:\n  Requests/sec:\t406.5\n\n  50% in 0.002 secs.\n  99% in 0.5 secs.\n"
    assert grpc.parse(output) == (406.5, Latency(2000, 500_000))
    for bad in output + "Error distribution:\n  [3]\tetcdserver: too many requests\n", "":
        with pytest.raises(BenchError):
            grpc.parse(bad)


def test_a_lost_transfer_fails_the_audit_though_the_total_is_right() -> None:
    balances = dict.fromkeys("ab", transfers.OPENING_BALANCE)
    untouched = balances.copy()

    def transfer(payer: str, payee: str) -> None:
        balances[payer] -= 1
        balances[payee] += 1

    (customer := transfers.Customer(transfer, "ab", seed=0)).pay()
    transfers.audit("ab", [customer], balances)
    with pytest.raises(BenchError, match="a holds 1000000"):
        transfers.audit("ab", [customer], untouched)


def test_a_lock_that_excludes_nobody_is_caught() -> None:
    section = CriticalSection(hold_s=0.005)
    with pytest.raises(BenchError, match="at once"):
        closed_loop.repeat([lambda: section.visit("a"), lambda: section.visit("b")], seconds=10)


def test_taking_a_lock_again_is_no_hand_over() -> None:
    section = CriticalSection(hold_s=0)
    for visitor in "aabba":
        section.visit(visitor)
    assert section.hand_overs == 2
