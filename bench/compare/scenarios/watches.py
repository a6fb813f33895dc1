"""What watchers get, how soon, and what they cost. Each has a connection, and counts its events."""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import cycle, islice
from statistics import mean, median
from time import monotonic, process_time

from bench.compare.drivers.http_client import Connection, Watch
from bench.compare.drivers.latency import Latency
from bench.compare.drivers.workloads import VALUE, fill, puts
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, cpu_us, throughput
from bench.compare.scenarios.leases import grant
from bench.compare.setups import Settings, numbered
from bench.compare.systems.base import System, urls

PREFIX = "watched/"
BURST_PUTS = 64  # Their events fit in a socket's buffer, so no watcher holds a store back.
READER_BUSY_MAX = 0.8


def fan_out(*, watchers: int) -> Measure:
    """Events received per second, by watchers spread over the nodes.

    A burst of separate puts starts when every watcher has all of the last one. Unpaced, a store
    could acknowledge more in a second than it delivers in a minute. Watchers are read in turn, so
    most have their whole burst waiting and cost one read, however finely a store cuts its writes.
    """

    def measure(system: System, settings: Settings) -> Sample:
        burst = [system.put(key, VALUE) for key in numbered(PREFIX, BURST_PUTS)]
        with ExitStack() as stack:
            watches = _open(stack, system, [PREFIX] * settings.scaled(watchers))
            writers = [
                stack.enter_context(Connection(url))
                for url in islice(cycle(urls(system)), BURST_PUTS)
            ]
            cpu_us_before, reader_s_before = cpu_us(system), process_time()
            sent, began = 0, monotonic()
            while (seconds := monotonic() - began) < settings.seconds:
                for writer, put in zip(writers, burst, strict=True):
                    writer.send(put)
                sent += BURST_PUTS
                for watch in watches:
                    watch.await_total(sent)
                for writer in writers:
                    writer.reply()
            reader_s, cost_us = process_time() - reader_s_before, cpu_us(system) - cpu_us_before
        events, busy = sent * len(watches), reader_s / seconds
        remark = f"the reader was {busy:.0%} busy, {1e6 * reader_s / events:.2f} us an event"
        if busy > READER_BUSY_MAX:
            raise BenchError(f"{remark}: it set the pace, not the store")
        return Sample(events / seconds, cost_us / events, remark)

    return measure


def latency_us(system: System, settings: Settings) -> Sample:
    """The median from sending a put to its event on the same node, averaged over the nodes."""
    medians_s, all_s = [], []
    for node in system.nodes.ids:
        url, key = system.nodes.url(node), f"{PREFIX}{node}"
        put, delays_s = system.put(key, VALUE), list[float]()
        with Connection(url) as writer, Watch(url, system.watch(key), system.event_marker) as watch:
            deadline = monotonic() + settings.seconds / len(system.nodes.ids)
            while (began := monotonic()) < deadline:
                writer.send(put)
                watch.await_total(len(delays_s) + 1)
                delays_s.append(monotonic() - began)
                writer.reply()
        medians_s.append(median(delays_s))
        all_s += delays_s
    figure = 1e6 * mean(medians_s)
    return Sample(figure, latency=Latency(figure, Latency.of_seconds(all_s).p99_us))


def put_rate_kept(*, watchers: int, leases: int) -> Measure:
    """The put rate with idle watchers and live leases, as a percentage of that just before.

    Each watcher has a prefix of its own, which sorts among the keys written and matches none.
    """
    put_rate = throughput(puts, connections=64)

    def measure(system: System, settings: Settings) -> Sample:
        put_rate(system, settings)  # A cold start would lower the first figure and hide a cost.
        without = put_rate(system, settings).figure
        granted = grant(system, settings.scaled(leases))
        prefixes = [f"{key}/" for key in settings.drawn(settings.scaled(watchers))]
        with ExitStack() as stack:
            watches = _open(stack, system, prefixes)
            burdened = put_rate(system, settings)
            fill(system, [f"{prefix}wake" for prefix in prefixes])
            for watch in watches:  # Each was alive, and idle, all along.
                watch.await_total(1)
        for lease in granted[::1000]:
            system.renew(lease).send(urls(system)[0])
        remark = f"{burdened.figure:,.0f} puts/s with them, {without:,.0f} without"
        return Sample(100 * burdened.figure / without, burdened.cpu_us_per_operation, remark)

    return measure


def _open(stack: ExitStack, system: System, prefixes: Iterable[str]) -> list[Watch]:
    return [
        stack.enter_context(Watch(url, system.watch(prefix), system.event_marker))
        for prefix, url in zip(prefixes, cycle(urls(system)))
    ]
