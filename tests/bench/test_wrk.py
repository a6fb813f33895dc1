"""A figure comes only from a run in which every request did its work."""

import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from bench.compare.drivers import wrk
from bench.compare.drivers.latency import Latency
from bench.compare.drivers.workloads import Load
from bench.compare.errors import BenchError
from bench.compare.systems.base import Request

needs_wrk = pytest.mark.skipif(shutil.which("wrk") is None, reason="wrk is not installed")


def output(*fields: object) -> str:
    return "Running 2s test\nRequests/sec: 2000.00\nresult\t" + "\t".join(map(str, fields)) + "\n"


def test_a_clean_run_is_read() -> None:
    result = wrk.parse(output(5000, 2_500_000, "340,900", 0, 0, ""))
    assert result == wrk.Result(requests=5000, seconds=2.5, percentiles_us=[340, 900])


def test_latency_weighs_each_node_by_its_requests() -> None:
    results = [wrk.Result(980, 1, [10, 20]), wrk.Result(20, 1, [500, 900])]
    assert wrk.latency(results) == Latency(median_us=20, p99_us=500)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (output(5000, 2_500_000, 340, 0, 1, "503 no majority"), "1 of 5000 .* 503 no majority"),
        (output(5000, 2_500_000, 340, 2, 0, ""), "2 socket errors"),
        (output(0, 2_500_000, 0, 0, 0, ""), "answered no request"),
        ("PANIC: not enough memory\n", "no result: PANIC"),
    ],
)
def test_a_run_with_any_failure_is_refused(text: str, complaint: str) -> None:
    with pytest.raises(BenchError, match=complaint):
        wrk.parse(text)


class Node(ThreadingHTTPServer):
    """Answers `GET /STATUS/BODY` as the path says, and notes the idempotency keys it sees."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.idempotency_keys: list[str] = []

    def handle_error(self, *_: object) -> None:
        """wrk ends a run by dropping its connections."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Node

    def do_GET(self) -> None:
        _, status, body = self.path.split("/")
        self.server.idempotency_keys += self.headers.get_all("Idempotency-Key", [])
        self.send_response_only(int(status))
        self.send_header("Content-Length", str(len(body)))
        if body.endswith("again"):
            self.send_header("Idempotent-Replayed", "true")
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def node() -> Iterator[Node]:
    with Node() as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@needs_wrk
def test_redirects_misses_replays_and_shunned_replies_are_not_successes(node: Node) -> None:
    paths = ["/307/value", "/200/nothing", "/200/value-again", "/200/bad-value"]
    with ThreadPoolExecutor(len(paths)) as pool:
        list(pool.map(partial(check_refused, node), paths))


def check_refused(node: Node, path: str) -> None:
    load = Load(
        [Request("GET", each, expect=b"value", shun=b"bad") for each in ("/200/value", path)]
    )
    with pytest.raises(BenchError, match="the first: " + path[1:].replace("/", " ")):
        wrk.run([node.url], load, connections=1, seconds=1)


@needs_wrk
def test_a_load_to_send_once_is_not_repeated(node: Node) -> None:
    requests = [
        Request("GET", "/404/no", headers=f"Idempotency-Key: {n}\r\n", status=404) for n in range(5)
    ]
    wrk.run([node.url], Load(requests, once=True), connections=2, seconds=1)
    assert 0 < len(node.idempotency_keys) == len(set(node.idempotency_keys))


@needs_wrk
def test_idempotency_keys_begin_with_the_time_and_differ_across_processes(node: Node) -> None:
    load = Load([Request("GET", "/200/value", expect=b"value")] * 2, idempotency_keys=True)
    began = int(time.time()) - 1
    results = wrk.run([node.url, node.url], load, connections=2, seconds=1)

    keys = node.idempotency_keys.copy()
    assert len(set(keys)) == len(keys) >= sum(result.requests for result in results)
    assert all(began <= int(key.partition("-")[0]) <= time.time() for key in keys)
