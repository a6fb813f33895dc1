"""Count and time the requests that a node answers.

A request's time runs from its head's arrival to the start of its reply, so a stream that lasts for
days counts once and briefly.
"""

from collections import defaultdict
from time import monotonic

from kvstore.metrics.measures import Histogram, Labels, Metric, counter, histogram


class RequestMetrics:
    def __init__(self) -> None:
        self._times: defaultdict[tuple[str, bytes, int], Histogram] = defaultdict(Histogram)

    def count(self, route: str, method: bytes, status: int, began_s: float) -> None:
        self._times[route, method, status].add(monotonic() - began_s)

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
