"""What it costs to see who uses a cluster, and to hold each to its share."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from statistics import mean, median
from time import monotonic, process_time, sleep
from types import SimpleNamespace
from typing import Any

from bench.compare.drivers import workloads, wrk
from bench.compare.drivers.background import steady_puts
from bench.compare.drivers.workloads import Load
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, await_quiet, throughput
from bench.compare.setups import Settings
from bench.compare.systems.base import Request, System, settle, urls
from bench.compare.systems.ours import Kvstore
from bench.compare.systems.programs import KVSTORE, run
from kvstore.api.secrets import new_token, token_hash
from kvstore.auth.caller import ANYONE
from kvstore.net.clock import now_ms
from kvstore.service.context import RequestContext
from kvstore.service.meter import Meter
from kvstore.testing import LocalCluster
from kvstore.usage.sampler import Sampler
from kvstore.usage.slow_log import SlowLog

TEAMS, KEYS = 100, 1_000_000
PUTS_PER_SECOND = 1000
MAX_RATE = 100
CONNECTIONS = 64
FLOOD_CONNECTIONS = 500  # Most refusals are held for 0.5 s, so these send ten times the rate.
TURNS = 2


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
    That is an upper bound, since most plain gets and puts do not call it.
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


def rate_kept(_: System, settings: Settings, secure: bool = False) -> Sample:
    """One token's peak rate of puts on a node, while another sends it ten times its `max_rate`.

    It has a cluster of its own, with tokens. The timing starts once the flood has connected, since
    with TLS its handshakes take about a second of the node's time, before any token is known.
    """
    admin_token = new_token()
    flags = [] if secure else ["--admin-token-hash", token_hash(admin_token)]
    lead_s = 3 if secure else 1
    cluster = LocalCluster(3, direct=True, flags=flags, secure=secure)
    with cluster as nodes, ThreadPoolExecutor(1) as pool:
        nodes.token = nodes.token or admin_token
        url = nodes.url(settle(Kvstore(nodes)))
        with nodes.client() as admin:
            steady = _puts(admin.create_token("steady", write="")["token"], settings)
            limited = _puts(
                admin.create_token("flood", write="", max_rate=MAX_RATE)["token"], settings
            )
        flood = [replace(it, status=0, shun=b'"retryable":false') for it in limited]

        def rate(puts: list[Request], connections: int, seconds: int) -> float:
            [result] = wrk.run([url], Load(puts), connections=connections, seconds=seconds)
            return result.requests / result.seconds

        alone, beside, flooded = [], [], []
        for _turn in range(TURNS):
            alone.append(rate(steady, CONNECTIONS, settings.seconds))
            flooding = pool.submit(rate, flood, FLOOD_CONNECTIONS, settings.seconds + lead_s)
            sleep(lead_s - 0.2)  # It has connected, and used the second's worth it starts with.
            beside.append(rate(steady, CONNECTIONS, settings.seconds))
            flooded.append(flooding.result())
            sleep(0.5)  # Its last refusals go out.
    remark = f"{mean(beside):,.0f} of {mean(alone):,.0f} puts/s, beside {mean(flooded):,.0f}"
    return Sample(100 * mean(beside) / mean(alone), remark=remark)


def _puts(token: str, settings: Settings) -> list[Request]:
    header, value = f"Authorization: Bearer {token}\r\n", settings.value.encode()
    return [Request("PUT", f"/v1/kv/{key}", value, headers=header) for key in settings.keys]
