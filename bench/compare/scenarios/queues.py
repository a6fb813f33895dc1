"""What a job costs the nodes, against an `add`; and how soon a waiting worker gets one."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from statistics import mean, median

import orjson

from bench.compare.drivers.http_client import Connection
from bench.compare.measures import Measure, Sample, await_quiet, cpu_us
from bench.compare.setups import Settings
from bench.compare.systems.base import Request, System, urls
from kvstore.api.limits import TAKE_JOBS_MAX
from kvstore.storage.settings import StorageSettings

_JOBS_PER_SECOND = {1: 300, 200: 2000}  # By workers. Each job is timed in four requests.
_WAKES_PER_SECOND = 40  # Through each node.
_SETTLE_S = 0.005  # For a take to start waiting.
_FILL_JOBS = 1000
_LONG_QUEUE = "long"


def cost(workers: int) -> Measure:
    return lambda system, settings: _cost(system, settings, f"short-{workers}", workers)


def cost_after(jobs: int, *, done: bool) -> Measure:
    """With that many jobs waiting in the queue, or having passed through it."""

    def measure(system: System, settings: Settings) -> Sample:
        depth = Request("GET", f"/v1/queues/{_LONG_QUEUE}").send(urls(system)[0])
        ready, wanted = orjson.loads(depth)["ready"], settings.scaled(jobs)
        fill = _txn([_enqueue(_LONG_QUEUE, settings)] * _FILL_JOBS)
        with _connections(system, _FILL_JOBS // TAKE_JOBS_MAX) as links:
            for _ in range(ready, wanted, _FILL_JOBS):
                links[0].call(fill)
            take = _take(_LONG_QUEUE, limit=TAKE_JOBS_MAX, expect=b'"jobs"')
            while done and (acks := _acks(_LONG_QUEUE, _send_all(links, [take] * len(links)))):
                links[0].call(_txn(acks))
        return _cost(system, settings, _LONG_QUEUE, workers=200)

    return measure


def wake_up(system: System, settings: Settings) -> Sample:
    """From sending an enqueue until a waiting worker has the job, as a percentage of a put's time.

    Each is a median through one node, averaged over the nodes.
    """
    queue, puts_s, wakes_s = "wake", [], []
    put, enqueue = system.put("wake", settings.value), _txn([_enqueue(queue, settings)])
    for url in urls(system):
        put_s, wake_s = [], []
        with Connection(url) as producer, Connection(url) as worker:
            for _ in range(settings.scaled(_WAKES_PER_SECOND * settings.seconds)):
                worker.send(_take(queue, wait=5))
                time.sleep(_SETTLE_S)
                began = time.perf_counter()
                producer.call(put)
                put_s.append(time.perf_counter() - began)
                time.sleep(_SETTLE_S)
                began = time.perf_counter()
                producer.send(enqueue)
                taken = worker.reply()
                wake_s.append(time.perf_counter() - began)
                producer.reply()
                worker.call(_txn(_acks(queue, [taken])))
        puts_s.append(median(put_s))
        wakes_s.append(median(wake_s))
    remark = f"{1e6 * mean(wakes_s):,.0f} µs, and {1e6 * mean(puts_s):,.0f} for a put"
    return Sample(100 * mean(wakes_s) / mean(puts_s), remark=remark)


def _cost(system: System, settings: Settings, queue: str, workers: int) -> Sample:
    """The CPU time of the dearest of enqueue, take and ack, as a percentage of an add's."""
    count = settings.scaled(_JOBS_PER_SECOND[workers] * settings.seconds)
    costs_us: dict[str, float] = {}
    before_us = _after_flush(system)
    idle_us = _after_flush(system) - before_us

    def timed(name: str, requests: Sequence[Request]) -> list[bytes]:
        before_us = cpu_us(system)
        replies = _send_all(links, requests)
        costs_us[name] = (_after_flush(system) - before_us - idle_us) / count
        return replies

    with _connections(system, workers) as links:
        timed("add", [system.add(f"count/{number}") for number in range(count)])
        timed("enqueue", [_txn([_enqueue(queue, settings)])] * count)
        taken = timed("take", [_take(queue)] * count)
        timed("ack", [_txn([ack]) for ack in _acks(queue, taken)])
    remark = ", ".join(f"{name} {cost_us:.0f} µs" for name, cost_us in costs_us.items())
    add_us = costs_us.pop("add")
    return Sample(100 * max(costs_us.values()) / add_us, max(costs_us.values()), remark)


def _after_flush(system: System) -> float:
    """The nodes' CPU time once they have flushed, so that no operation pays for another's rows."""
    time.sleep(StorageSettings().flush_ms / 1000)
    return await_quiet(system)


@contextmanager
def _connections(system: System, count: int) -> Iterator[list[Connection]]:
    with ExitStack() as stack:
        yield [stack.enter_context(Connection(url)) for url in islice(cycle(urls(system)), count)]


def _send_all(links: list[Connection], requests: Sequence[Request]) -> list[bytes]:
    """Each connection has one request under way at a time."""
    replies = []
    for at in range(len(requests) + len(links)):
        link = links[at % len(links)]
        if at >= len(links):
            replies.append(link.reply())
        if at < len(requests):
            link.send(requests[at])
    return replies


def _txn(operations: list[dict[str, str]]) -> Request:
    return Request("POST", "/v1/txn", orjson.dumps({"then": operations}), expect=b'"ok":true')


def _enqueue(queue: str, settings: Settings) -> dict[str, str]:
    return {"op": "enqueue", "queue": queue, "value": settings.value}


def _take(queue: str, expect: bytes = b'"receipt"', **options: int) -> Request:
    body = orjson.dumps({"visibility": 600, **options})
    return Request("POST", f"/v1/queues/{queue}/take", body, expect)


def _acks(queue: str, replies: list[bytes]) -> list[dict[str, str]]:
    jobs = [job for reply in replies for job in orjson.loads(reply)["jobs"]]
    return [{"op": "ack", "queue": queue, "receipt": job["receipt"]} for job in jobs]
