"""What it costs to see who uses a cluster, and to hold each to its share."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from statistics import median
from threading import Event
from time import monotonic, process_time
from types import SimpleNamespace
from typing import Any

from bench.compare.drivers import workloads, wrk
from bench.compare.drivers.background import steady_puts
from bench.compare.drivers.http_client import Connection
from bench.compare.drivers.open_loop import delays_s
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, await_quiet, throughput
from bench.compare.setups import Settings
from bench.compare.systems.base import TOKENS, Request, System, urls
from bench.compare.systems.ours import Kvstore
from bench.compare.systems.programs import KVSTORE, run
from kvstore.auth.caller import ANYONE
from kvstore.net.clock import now_ms
from kvstore.service.context import RequestContext
from kvstore.service.meter import Meter
from kvstore.usage.sampler import Sampler
from kvstore.usage.slow_log import SlowLog

TEAMS, KEYS = 100, 1_000_000
PUTS_PER_SECOND = 1000
MAX_RATE = 200
CONNECTIONS = 64
FLOOD_CONNECTIONS = 160  # Enough for ten times the rate, though each refusal waits for a tick.


def command_ms(*arguments: str, expect: bytes) -> Measure:
    """The median of whole runs of a command, on a million keys and under load."""

    def measure(system: System, settings: Settings) -> Sample:
        count = settings.scaled(KEYS)
        if system.count(system.nodes.ids[0], "team-") < count:
            keys = [f"team-{n * TEAMS // count:02}/{n // 10:06}:{n % 10}" for n in range(count)]
            keys += [f"team-50/large:{n}" for n in range(count // 50)]
            workloads.fill(system, keys, "value")
            await_quiet(system)
        durations_ms = []
        with steady_puts(system, "load/", PUTS_PER_SECOND):
            for url in urls(system) * 2:
                began = monotonic()
                printed = run(KVSTORE, *arguments, "--url", url)
                durations_ms.append(1000 * (monotonic() - began))
        if expect not in printed:
            raise BenchError(f"{arguments[0]} printed {printed[:200]!r}")
        return Sample(median(durations_ms), remark=f"the slowest took {max(durations_ms):,.0f} ms")

    return measure


def sampling_share(system: System, settings: Settings) -> Sample:
    """The meter's CPU time for a request, as a percentage of the nodes' for a get, the cheapest.

    Sampling cannot be turned off, and two clusters would differ by more than it costs. So the
    meter is timed by itself, in this process, at the rate that one node has just been asked at.
    """
    gets = throughput(workloads.gets, 4 * CONNECTIONS)(system, settings)
    if not gets.cpu_us_per_operation:
        raise BenchError("the nodes' CPU time could not be read from /proc")
    keys = [key.encode() for key in settings.drawn(int(gets.figure) // len(system.nodes.ids))]
    member = SimpleNamespace(context=SimpleNamespace(now_ms=0))
    node: Any = SimpleNamespace(sampler=Sampler(0), slow_log=SlowLog(print, str), member=member)
    meter, context = Meter(node, now_ms), RequestContext(ANYONE, 0)

    async def one_second() -> None:
        for key in keys:
            context.work = None
            await meter.admit(context, key)
            meter.on_waited(context, now_ms(), "")

    began_s, seconds = process_time(), 30
    for second in range(seconds):
        node.sampler.on_tick(1000 * second)
        with suppress(StopIteration):
            one_second().send(None)
    cost_us = 1e6 * (process_time() - began_s) / (seconds * len(keys))
    remark = f"{cost_us:.2f} of {gets.cpu_us_per_operation:.0f} µs"
    return Sample(100 * cost_us / gets.cpu_us_per_operation, remark=remark)


def rate_kept(system: System, settings: Settings) -> Sample:
    """One token's peak rate of puts on a node, while another sends it ten times its `max_rate`."""
    assert isinstance(system, Kvstore)
    url, load = urls(system)[-1], workloads.puts(system, settings)
    with system.nodes.client() as admin:
        token = admin.create_token("flood", write="flood", max_rate=MAX_RATE)["token"]

    def rate() -> float:
        [result] = wrk.run([url], load, connections=CONNECTIONS, seconds=settings.seconds)
        return result.requests / result.seconds

    alone = rate()
    with _flood(url, token) as sent_rates:
        beside = rate() + rate()
    alone += rate()
    remark = f"{beside / 2:,.0f} of {alone / 2:,.0f} puts/s, beside {median(sent_rates):,.0f}"
    return Sample(100 * beside / alone, remark=remark)


@dataclass(frozen=True)
class _MayBeRefused(Request):
    token: str = ""

    def check(self, status: int, body: bytes) -> None:
        if status != 200 and b"rate_limited" not in body:
            raise BenchError(f"the flood got {status} {body[:200]!r}")

    def encode(self, host: str) -> bytes:
        return super().encode(host).replace(TOKENS[host].encode(), self.token.encode())


@contextmanager
def _flood(url: str, token: str) -> Iterator[list[float]]:
    """Gives a list, to which it adds the rate that it has sent at in each second."""
    stop, rate, sent_rates = Event(), 10 * MAX_RATE, list[float]()
    puts = [_MayBeRefused("PUT", "/v1/kv/flood", workloads.VALUE.encode(), token=token)] * rate

    def send() -> None:
        while not stop.is_set():
            began = monotonic()
            delays_s(connections, puts, 1.06 * rate)  # It then waits for the last refusals.
            sent_rates.append(rate / (monotonic() - began))

    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        connections = [stack.enter_context(Connection(url)) for _ in range(FLOOD_CONNECTIONS)]
        sending = pool.submit(send)
        try:
            yield sent_rates
        finally:
            stop.set()
        sending.result()
