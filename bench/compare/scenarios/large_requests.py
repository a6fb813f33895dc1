"""What the largest requests cost a lone node: stalls, memory, and bytes stored for a repeat."""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

from bench.compare.drivers.workloads import batches, fill
from bench.compare.errors import BenchError
from bench.compare.measures import Sample, await_quiet, cpu_us
from bench.compare.scenarios.resource_use import memory_mib
from bench.compare.setups import Settings, numbered
from bench.compare.systems.base import Request, System, connect, urls

DOOMED = "doomed/"
DOOMED_KEYS = 1_000_000
VALUE_BYTES = (4 << 20) - 1000
REPEATS = 100
FLUSH_S = 2.5  # A node flushes every two seconds.


def million_deleted(system: System, settings: Settings) -> dict[str, Sample]:
    """The time to the reply, and the peak of memory until the node is quiet again."""
    count, [url] = settings.scaled(DOOMED_KEYS), urls(system)
    fill(system, numbered(DOOMED, count), "sixteen letters.")
    cpu_us_before = await_quiet(system)
    with _sampling(lambda: memory_mib(system), pause_s=0.1) as mib:
        began = time.monotonic()
        system.delete_all(DOOMED, count).send(url)
        duration_ms = 1000 * (time.monotonic() - began)
        remark = f"{(cpu_us(system) - cpu_us_before) / 1e6:.1f} s of CPU until the reply"
        time.sleep(FLUSH_S)
        await_quiet(system)
    return {"time": Sample(duration_ms, remark=remark), "memory": Sample(max(mib))}


def longest_stall_ms(system: System, settings: Settings) -> Sample:
    """The longest that a causal get waits, beside each of the heaviest requests in turn."""
    [url] = urls(system)
    system.put("probe", "here").send(url)
    probe = Request("GET", "/v1/kv/probe?consistency=causal", expect=b"here")

    def wait_ms() -> float:
        began = time.monotonic()
        probe.send(url)
        return 1000 * (time.monotonic() - began)

    longest = {}
    for name, requests in _heaviest(system, settings, url).items():
        with _sampling(wait_ms, pause_s=0.005) as waits:
            for request in requests:
                request.send(url)
            await_quiet(system)
        longest[name] = max(waits)
    worst = max(longest, key=longest.__getitem__)
    return Sample(longest[worst], remark=worst)


def stored_bytes(system: System, settings: Settings) -> Sample:
    """How much the state grows for each small keyed transaction that lists 4 MiB."""
    [url], [node], count = urls(system), system.nodes.ids, settings.scaled(REPEATS)

    def state_bytes() -> int:
        time.sleep(FLUSH_S)
        await_quiet(system)
        return sum(path.stat().st_size for path in system.nodes.data(node).rglob("data.mdb"))

    fill(system, numbered("listed/", 1000), "x" * 4096)
    body = b'{"then":[{"op":"list","prefix":"listed/"},{"op":"add","key":"n","by":1}]}'
    before, replies = state_bytes(), set()
    with closing(connect(url)) as connection:
        for number in (*range(count), 0):  # The last is a repeat.
            key = f"stored-{settings.round}-{number}"
            connection.request("POST", "/v1/txn", body, {"Idempotency-Key": key})
            replies.add(hash(connection.getresponse().read()))
    if len(replies) != count:
        raise BenchError("a repeat did not get the first reply, or a transaction failed")
    return Sample(max(0, state_bytes() - before) / count)


def _heaviest(system: System, settings: Settings, url: str) -> dict[str, list[Request]]:
    def txn(body: str) -> Request:
        return Request("POST", "/v1/txn?timeout=60", body.encode())

    def array(member: str) -> str:
        return f"[{','.join([member] * (settings.scaled(VALUE_BYTES) // (len(member) + 1)))}]"

    lease = system.lease_in(system.grant(600).send(url))
    for keys in batches(numbered("leased/", settings.scaled(200_000)), 5000):
        system.put_many(keys, "v", lease).send(url)
    put = '{"op":"put","key":"json","value":%s}'
    puts = [{"op": "put", "key": key, "value": "x" * 1500} for key in numbered("many/", 10_000)]
    return {
        "16 MiB of nested JSON": [txn(f'{{"then":[{",".join([put % array("[[]]")] * 4)}]}}')],
        "equals against 4 MiB": [
            txn(f'{{"then":[{put % array("1.5")}]}}'),
            txn(f'{{"if":[{{"key":"json","equals":[ {array("1.5")[1:]}}}],"then":[{put % 1}]}}'),
        ],
        "10,000 puts": [txn(json.dumps({"then": puts}))],
        "a reply of 30 MB": [
            txn(json.dumps({"then": [{"op": "list", "prefix": "leased/", "limit": 10_000}] * 20}))
        ],
        "the end of a large lease": [
            Request("DELETE", f"/v1/leases/{lease}?timeout=60"),
            Request("GET", "/v1/kv?prefix=leased/"),
        ],
    }


@contextmanager
def _sampling(look: Callable[[], float], pause_s: float) -> Iterator[list[float]]:
    """The list fills, on another thread, for as long as the block runs."""
    samples, done = [look()], Event()

    def sample() -> None:
        while not done.wait(pause_s):
            samples.append(look())

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(sample)
        try:
            yield samples
        finally:
            done.set()
            running.result()
