"""Sessions and causal reads, which one node answers alone. etcd's nearest is a serializable read.

Each key of `workloads` names a session with one key. Our reads carry a token, as a client's would.
"""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from statistics import mean, median

from bench import memory, wrk
from bench.errors import BenchError
from bench.measures import Measure, Sample, Settings, throughput
from bench.systems.base import Request, System, settle
from bench.systems.etcd import Etcd
from bench.wire import Connection
from bench.workloads import KEYS, VALUE, Load, batches, puts
from kvstore import Client

FILL_CONNECTIONS = 128
STRETCH_S = 5  # The memory row's writes are counted after each stretch this long.
LOOK_S = 0.25


def writes(_: System) -> Load:
    return Load([_write(name) for name in KEYS])


def reads(system: System) -> Load:
    if isinstance(system, Etcd):
        return _serializable_reads(system)
    with Client(_fill(system), discover=False) as db:
        (session := db.session(KEYS[-1])).get("cart")
    return Load([_read(f"/v1/sessions/{name}/cart", session.token) for name in KEYS])


def causal_reads(system: System) -> Load:
    if isinstance(system, Etcd):
        return _serializable_reads(system)
    with Client(system.nodes.url(settle(system))) as db:
        db.get(KEYS[-1])
    return Load([_read(f"/v1/kv/{key}?consistency=causal", db.token) for key in KEYS])


def write_rate_against_puts(*, connections: int) -> Measure:
    """Session writes as a percentage of plain puts on the same cluster. Both overwrite.

    The puts come first and last, so that a drift in the machine's speed favours neither.
    """
    put_rate = throughput(puts, connections=connections)
    write_rate = throughput(writes, connections=connections)

    def measure(system: System, settings: Settings) -> Sample:
        _fill(system)
        first, *middle, last = [
            rate(system, settings) for rate in (put_rate, write_rate, write_rate, put_rate)
        ]
        plain, ours = mean([first.figure, last.figure]), mean(it.figure for it in middle)
        remark = f"{ours:,.0f} session writes/s, {plain:,.0f} puts/s"
        return Sample(100 * ours / plain, middle[-1].cpu_us_per_operation, remark)

    return measure


def memory_kept(*, total: int, connections: int) -> Measure:
    """With a replica down, private memory in the last fifth of the writes against the second.

    The first fifth creates the keys and fills what is kept for relay, which has a fixed size.
    """

    def measure(system: System, settings: Settings) -> Sample:
        nodes, primary = system.nodes, settle(system)
        down = next(node for node in nodes.ids if node != primary)
        nodes.kill(down)
        up = [node for node in nodes.ids if node != down]
        looks = _watch_memory(system, up, total, connections)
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
    system: System, nodes: list[int], total: int, connections: int
) -> list[tuple[float, float]]:
    """Make `total` writes or a few more. Returns pairs of the writes so far and the MiB then."""
    urls, pids = [system.nodes.url(it) for it in nodes], [system.nodes.pid(it) for it in nodes]
    requests, done, looks = list(writes(system).requests), 0, list[tuple[float, float]]()
    with ThreadPoolExecutor(1) as pool:
        while done < total:
            at = done % len(requests)
            load, readings = Load(requests[at:] + requests[:at]), []
            running = pool.submit(wrk.run, urls, load, connections=connections, seconds=STRETCH_S)
            while wait([running], LOOK_S).not_done:
                readings.append(memory.private_mib(pids))
            count = sum(result.requests for result in running.result())
            looks += [(done + count * n / len(readings), mib) for n, mib in enumerate(readings, 1)]
            done += count
    return looks


def _fill(system: System) -> str:
    """Write every session once, through one node, and return its URL."""
    url = system.nodes.url(settle(system))
    with ExitStack() as stack:
        links = [stack.enter_context(Connection(url)) for _ in range(FILL_CONNECTIONS)]
        for names in batches(KEYS, len(links)):
            for link, name in zip(links, names, strict=False):
                link.send(_write(name))
            for link in links[: len(names)]:
                link.reply()
    return url


def _write(name: str) -> Request:
    """It must reach two disks, as a plain put does."""
    path = f"/v1/sessions/{name}/cart"
    return Request("PUT", path, VALUE.encode(), expect=b'"copies"', shun=b'"copies":1}')


def _read(path: str, token: str | None) -> Request:
    assert token
    return Request("GET", path, expect=VALUE.encode(), headers=f"KV-Token: {token}\r\n")


def _serializable_reads(etcd: Etcd) -> Load:
    return Load([etcd.get(key, VALUE, serializable=True) for key in KEYS])
