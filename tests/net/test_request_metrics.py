"""What the dashboard's charts are made from."""

from time import monotonic

import pytest

from kvstore.metrics.measures import Histogram
from kvstore.net.request_metrics import DASHBOARD, RequestMetrics
from kvstore.usage.traffic import TrafficLog


@pytest.mark.parametrize("seconds", [0.00001, 0.3, 11, 500])
def test_a_lone_duration_is_every_quantile(seconds):
    (times := Histogram()).add(seconds)
    assert times.quantile(0.5) == times.quantile(0.99) == seconds


def test_each_second_has_its_own_requests_and_none_of_a_monitors():
    metrics, log = RequestMetrics(), TrafficLog()
    log.read_totals = metrics.traffic
    log.on_tick(1000)
    for route, status in ("/v1/txn", 200), ("/v1/txn", 507), (DASHBOARD, 503), ("/health", 503):
        metrics.count(route, b"POST", status, monotonic())
    log.on_tick(2000)
    metrics.count("/v1/txn", b"POST", 409, monotonic())
    log.on_tick(3000)
    log.on_tick(4000)
    found = {at: (sum(it.times.counts), it.failed) for at, it in log.between(0, 9).items()}
    assert found == {1: (2, 1), 2: (1, 0), 3: (0, 0)}
