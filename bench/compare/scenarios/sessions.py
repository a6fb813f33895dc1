"""Sessions and causal reads, which one node answers alone. etcd's nearest is a serializable read.

Each session has one key. Our reads carry a token, as a client's would.
"""

import random
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from statistics import mean, median

from bench.compare.drivers import wrk
from bench.compare.drivers.http_client import Connection
from bench.compare.drivers.workloads import VALUE, Load, batches, puts
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, throughput
from bench.compare.setups import Settings, numbered
from bench.compare.systems import memory
from bench.compare.systems.base import Request, System, settle
from bench.compare.systems.etcd import Etcd
from kvstore import Client

SESSIONS = 100_000
FILL_CONNECTIONS = 128
STRETCH_S = 5  # The memory row's writes are counted after each stretch this long.
POLL_S = 0.25


def writes(_: System, settings: Settings) -> Load:
    return Load([_write(name) for name in _names(settings)])


def reads(system: System, settings: Settings) -> Load:
    if isinstance(system, Etcd):
        return _serializable_reads(system, settings)
    with Client(_fill(system, settings), discover=False) as db:
        (session := db.session(_names(settings)[-1])).get("cart")
    return Load([_read(f"/v1/sessions/{name}/cart", session.token) for name in _names(settings)])


def causal_reads(system: System, settings: Settings) -> Load:
    if isinstance(system, Etcd):
        return _serializable_reads(system, settings)
    with Client(system.nodes.url(settle(system))) as db:
        db.get(settings.keys[-1])
    return Load([_read(f"/v1/kv/{key}?consistency=causal", db.token) for key in settings.drawn()])


def write_rate_against_puts(*, connections: int) -> Measure:
    """Session writes as a percentage of plain puts on the same cluster. Both overwrite.

    The puts come first and last, so that a drift in the machine's speed favours neither.
    """
    put_rate = throughput(puts, connections=connections)
    write_rate = throughput(writes, connections=connections)

    def measure(system: System, settings: Settings) -> Sample:
        _fill(system, settings)
        first, *middle, last = [
            rate(system, settings) for rate in (put_rate, write_rate, write_rate, put_rate)
        ]
        plain, ours = mean([first.figure, last.figure]), mean(it.figure for it in middle)
        remark = f"{ours:,.0f} session writes/s, {plain:,.0f} puts/s"
        return Sample(100 * ours / plain, middle[-1].cpu_us_per_operation, remark)

    return measure


def memory_kept(*, count: int, connections: int) -> Measure:
    """With a replica down, private memory in the last fifth of the writes against the second.

    The first fifth creates the keys and fills what is kept for relay, which has a fixed size.
    """

    def measure(system: System, settings: Settings) -> Sample:
        nodes, primary = system.nodes, settle(system)
        down = next(node for node in nodes.ids if node != primary)
        nodes.kill(down)
        up = [node for node in nodes.ids if node != down]
        looks = _watch_memory(system, settings, up, settings.scaled(count), connections)
        total = looks[-1][0]
        early = [mib for done, mib in looks if 0.2 * total <= done < 0.4 * total]
        late = [mib for done, mib in looks if done >= 0.8 * total]
        if not (early and late and all(early)):
            raise BenchError("too few readings of memory; they need /proc")
        early_mib, late_mib = median(early), median(late)
        remark = (
            f"{len(up)} nodes: {early_mib:,.0f} MiB early, {late_mib:,.0f} MiB late; "
            f"at most {max(early):,.0f} and {max(late):,.0f}"
        )
        return Sample(100 * late_mib / early_mib, remark=remark)

    return measure


def _watch_memory(
    system: System, settings: Settings, nodes: list[int], total: int, connections: int
) -> list[tuple[float, float]]:
    """Make `total` writes or a few more. Returns pairs of the writes so far and the MiB then."""
    urls, pids = [system.nodes.url(it) for it in nodes], [system.nodes.pid(it) for it in nodes]
    requests, done, looks = list(writes(system, settings).requests), 0, list[tuple[float, float]]()
    stretch_s = max(2, STRETCH_S // settings.shrink)
    with ThreadPoolExecutor(1) as pool:
        while done < total:
            at = done % len(requests)
            load, readings = Load(requests[at:] + requests[:at]), []
            running = pool.submit(wrk.run, urls, load, connections=connections, seconds=stretch_s)
            while wait([running], POLL_S).not_done:
                readings.append(memory.private_mib(pids))
            count = sum(result.requests for result in running.result())
            looks += [(done + count * n / len(readings), mib) for n, mib in enumerate(readings, 1)]
            done += count
    return looks


def _fill(system: System, settings: Settings) -> str:
    """Write every session through one node, unless that is done, and return its URL."""
    url = system.nodes.url(settle(system))
    with suppress(BenchError):
        Request("GET", f"/v1/sessions/{_names(settings)[-1]}/cart").send(url)
        return url
    with ExitStack() as stack:
        links = [stack.enter_context(Connection(url)) for _ in range(FILL_CONNECTIONS)]
        for names in batches(_names(settings), len(links)):
            for link, name in zip(links, names, strict=False):
                link.send(_write(name))
            for link in links[: len(names)]:
                link.reply()
    return url


def _names(settings: Settings) -> list[str]:
    names = numbered("session-", settings.scaled(SESSIONS))
    return random.Random(0).sample(names, len(names))


def _write(name: str) -> Request:
    """It must reach two disks, as a plain put does."""
    path = f"/v1/sessions/{name}/cart"
    return Request("PUT", path, VALUE.encode(), expect=b'"copies"', shun=b'"copies":1}')


def _read(path: str, token: str | None) -> Request:
    assert token
    return Request("GET", path, expect=VALUE.encode(), headers=f"KV-Token: {token}\r\n")


def _serializable_reads(etcd: Etcd, settings: Settings) -> Load:
    return Load([etcd.get(key, VALUE, serializable=True) for key in settings.drawn()])
