"""Write metrics as Prometheus text. Importing this is slow, so it waits for the first scrape."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import ProcessCollector, generate_latest, metrics_core
from prometheus_client.registry import Collector

from kvstore.metrics.measures import BOUNDS_S, Histogram, Metric

_BOUNDS = [*map(str, BOUNDS_S), "+Inf"]
_PROCESS = ProcessCollector(registry=None)


class _Scrape(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[metrics_core.Metric]:
        yield from map(_family, self._metrics)
        yield from _PROCESS.collect()


def to_text(metrics: list[Metric]) -> bytes:
    return generate_latest(_Scrape(metrics))


def _family(metric: Metric) -> metrics_core.Metric:
    name = f"kvstore_{metric.name}"
    family = metrics_core.Metric(name.removesuffix("_total"), metric.help, metric.kind)
    for values, sample in metric.samples.items():
        labels = dict(zip(metric.labels, map(str, values), strict=True))
        if not isinstance(sample, Histogram):
            family.add_sample(name, labels, sample)
            continue
        for bound, count in zip(_BOUNDS, accumulate(sample.counts), strict=True):
            family.add_sample(f"{name}_bucket", labels | {"le": bound}, count)
        family.add_sample(f"{name}_count", labels, sum(sample.counts))
        family.add_sample(f"{name}_sum", labels, sum(sample.sums_s))
    return family
