"""`make slow-links`: real nodes, 60 ms and 20 Mbit/s apart. It prints the figures in the docs."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import permutations
from random import Random
from statistics import median

import pytest

from kvstore.api.limits import MIB
from kvstore.testing import LocalCluster
from tests.wire import Http, eventually

REPLICA, PRIMARY = 1, 3
SESSION = "/v1/sessions/cart"


def spread(cluster, round_trip_ms=60, megabits=20, near=(), nodes=None):
    """All links but those between the `near` nodes."""
    links = [it for it in permutations(nodes or cluster.ids, 2) if not set(it) <= set(near)]
    cluster.links.delay_only(dict.fromkeys(links, round_trip_ms / 2000))
    cluster.links.limit_only(dict.fromkeys(links, megabits * 125_000))


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster() as cluster:
        eventually(lambda: cluster.primary() == PRIMARY)
        eventually(lambda: all(cluster.status(n)["feature_level"] > 1 for n in cluster.ids))
        yield cluster


def took_ms(request, *arguments, **options):
    began = time.monotonic()
    assert (reply := request(*arguments, **options)).status in (200, 201), reply.body
    return 1000 * (time.monotonic() - began)


@contextmanager
def small_requests_go_on(cluster, title, written_bytes):
    """No put or get may fail in this block, and no node be sent 1.5 times what was written."""
    times_ms, running = [], True

    def repeat(node):
        http = Http(cluster.url(node))
        while running:
            times_ms.extend([took_ms(http.put, "small", "v"), took_ms(http.get, "small")])
            time.sleep(0.05)

    before, began = cluster.links.sent_bytes(), time.monotonic()
    with ThreadPoolExecutor() as threads:
        loops = [threads.submit(repeat, node) for node in (REPLICA, PRIMARY)]
        try:
            yield
            took_s = time.monotonic() - began
            time.sleep(2)  # For any repeats to show.
        finally:
            running = False
    for loop in loops:
        loop.result()
    sent = cluster.links.sent_bytes() - before
    most = max(sum(n for link, n in sent.items() if link[1] == node) for node in cluster.ids)
    print(
        f"\n{title}: {took_s:.1f} s; {most / written_bytes:.2f} times the bytes to one node; "
        f"the slowest small request took {max(times_ms):.0f} ms"
    )
    assert most < 1.5 * written_bytes


@pytest.mark.parametrize(
    ("title", "round_trip_ms", "near"),
    [("zones", 2, ()), ("one far replica", 60, (2, PRIMARY)), ("regions", 60, ())],
)
def test_latencies(cluster, title, round_trip_ms, near):
    spread(cluster, round_trip_ms, near=near)
    print(f"\n{title}, {round_trip_ms} ms apart: median ms at the primary, and at a replica")
    requests = {
        "put": lambda http: http.put("k", "v"),
        "linearizable get": lambda http: http.get("k"),
        "causal get": lambda http: http.get("k", consistency="causal"),
        "session put": lambda http: http.request("PUT", f"{SESSION}/k", b"v"),
        "session get": lambda http: http.request("GET", f"{SESSION}/k"),
    }
    for name, request in requests.items():
        nodes = [Http(cluster.url(node)) for node in (PRIMARY, REPLICA)]
        medians = [median(took_ms(request, http) for _ in range(11)) for http in nodes]
        print(f"{name:>20}{medians[0]:8.1f}{medians[1]:8.1f}")


@pytest.mark.parametrize(
    ("clients", "each", "size", "path", "timeout_s"),
    [(64, 3, 100_000, "/v1/kv", 5), (3, 1, 4 * MIB, "/v1/kv", 20), (3, 1, 4 * MIB, SESSION, 20)],
)
def test_bulk_puts_through_a_replica(cluster, clients, each, size, path, timeout_s):
    spread(cluster)
    http, value = Http(cluster.url(REPLICA)), Random(0).randbytes(size)

    def client(number):
        for _ in range(each):
            took_ms(http.request, "PUT", f"{path}/bulk{number}", value, timeout=timeout_s)

    title = f"{clients} clients put {each} x {size:,} bytes at {path}"
    with (
        small_requests_go_on(cluster, title, clients * each * size),
        ThreadPoolExecutor(clients) as threads,
    ):
        list(threads.map(client, range(clients)))


def test_a_state_copy_from_changed_ports_outlives_a_cut_and_a_reset(launch):
    cluster = launch()
    http, state_bytes = Http(cluster.url(PRIMARY)), 48 * MIB
    for number in range(state_bytes // MIB):
        took_ms(http.put, f"big/{number}", Random(number).randbytes(MIB))
    time.sleep(3)  # A flush cuts the log.
    cluster.stop(*cluster.ids)
    for node in cluster.ids:
        cluster._reserve_ports(node)  # New ones.
    cluster.start(*cluster.ids)
    cluster.wait_until_healthy()
    spread(cluster, near=cluster.ids, megabits=50, nodes=[*cluster.ids, 4])
    new = cluster.join(wait=False)

    def received():
        return sum(n for link, n in cluster.links.sent_bytes().items() if link[1] == new)

    eventually(lambda: received() > state_bytes / 2)
    cluster.partition(new)
    time.sleep(3)
    cluster.heal()
    eventually(lambda: received() > state_bytes * 3 / 4)
    cluster.links.reset({(node, new) for node in cluster.ids})
    cluster.wait_until_healthy()
    print(f"\na state copy: {received() / state_bytes:.2f} times its bytes")
    assert cluster.log(new).count("copying the state") == 1 and received() < 1.2 * state_bytes
