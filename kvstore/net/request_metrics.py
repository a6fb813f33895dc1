"""Count and time the requests that a node answers.

A request's time runs from its head's arrival to the start of its reply, so a stream that lasts for
days counts once and briefly.
"""

from collections import defaultdict
from time import monotonic

from kvstore.metrics.measures import Histogram, Labels, Metric, counter, histogram
from kvstore.usage.traffic import Tally

DASHBOARD = "dashboard"  # Stands for the route of every request that the dashboard's page makes.

# What monitors ask for, which would drown out the real traffic of a quiet cluster.
_MONITORING = {
    *(DASHBOARD, "/", "/dashboard/{file}"),
    *("/health", "/metrics", "/v1/status", "/v1/activity", "/v1/top"),
}


class RequestMetrics:
    def __init__(self) -> None:
        self._times: defaultdict[tuple[str, bytes, int], Histogram] = defaultdict(Histogram)

    def count(self, route: str, method: bytes, status: int, began_s: float) -> None:
        self._times[route, method, status].add(monotonic() - began_s)

    def traffic(self) -> Tally:
        """All requests so far but those of monitors. A 429 or a 5xx has failed."""
        times, failed = Histogram(), 0
        for (route, _, status), each in self._times.items():
            if route not in _MONITORING:
                times += each
                if status == 429 or status >= 500:
                    failed += sum(each.counts)
        return Tally(times, failed)

    def measure(self) -> list[Metric]:
        counts: defaultdict[Labels, int] = defaultdict(int)
        times: defaultdict[Labels, Histogram] = defaultdict(Histogram)
        for (route, method, status), each in self._times.items():
            labels = (route, method.decode()) if route else ("other", "other")
            counts[*labels, status] += sum(each.counts)
            times[labels] += each
        return [
            counter(
                "requests_total",
                "Requests answered. The route is a pattern such as /v1/kv/{key}, or `other` if "
                "none matched. For gRPC the method is GRPC, and the status is the HTTP status "
                "that matches the code. A stream counts once, when it opens.",
                counts,
                "route",
                "method",
                "status",
            ),
            histogram(
                "request_seconds",
                "Time until a reply begins, less any wait for a named lock.",
                times,
                *("route", "method"),
            ),
        ]
