"""Check that a cluster with very many keys behaves like one with few: `make size`.

It loads the keys, compares the rates with those at 100,000, restarts a node, takes a backup, adds a
member, and deletes most keys to have every node shrink. It exits with 1 if a target is missed.
"""

import argparse
import random
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bench.compare.drivers import wrk
from bench.compare.drivers.workloads import Load
from bench.compare.errors import BenchError
from bench.compare.scenarios.backups import repeating
from bench.compare.scenarios.resource_use import disk_mib
from bench.compare.systems import cpu, memory
from bench.compare.systems.base import Request, await_reply, settle
from bench.compare.systems.ours import Kvstore
from kvstore.testing import LocalCluster

FEW = 100_000
BATCH = 1000
CONNECTIONS = 256
VALUE = random.Random(0).randbytes(128).hex()
PATIENCE_S = 1800


def key(number: int) -> str:
    return f"user/{number:08}"


class Rate(NamedTuple):
    per_second: float
    cpu_us: float  # For one request, summed over the nodes.

    def __str__(self) -> str:
        return f"{self.per_second:,.0f}/s ({self.cpu_us:.0f} µs of CPU each)"


class Check:
    def __init__(self, nodes: LocalCluster, flags: list[str], keys: int, seconds: int) -> None:
        """`flags` is the list with which `nodes` starts each node."""
        self.missed: list[str] = []
        self._nodes, self._flags, self._system = nodes, flags, Kvstore(nodes)
        self._keys, self._seconds = keys, seconds
        self._peak_mib = 0.0  # Of any node, since the last line was printed.
        self._slowest_write_s = 0.0
        self._random = random.Random(0)

    def run(self) -> None:
        with repeating(self._sample_memory):
            self._load(0, FEW)
            requests = {"puts": self._system.put, "gets": self._system.get}
            few = {name: self._rate(request, FEW) for name, request in requests.items()}
            self._say(f"at {FEW:,} keys", f"puts {few['puts']}, gets {few['gets']}")
            took_s = timed(lambda: self._load(FEW, self._keys))
            self._say("load", f"{(self._keys - FEW) / took_s:,.0f} keys/s, {self._disk_use()}")
            for name, request in requests.items():
                rate = self._rate(request, self._keys)
                kept = rate.per_second / few[name].per_second
                self._say(name, f"{rate}, {kept:.0%} of the rate at {FEW:,}", kept >= 0.75)
            self._restart("restart", self._nodes.stop)
            self._restart("restart after kill -9", self._nodes.kill)
            with TemporaryDirectory() as scratch:
                file = Path(scratch) / "backup"
                self._under_writes("backup", lambda: self._system.back_up(2, file))
            self._under_writes("new member", self._add_member)
            settle(self._system)  # It has the highest id, so it becomes the primary.
            log_ends = {node: len(self._nodes.log(node)) for node in self._nodes.ids}
            self._delete_most()
            self._shorten_history()
            self._under_writes("trim and shrink", lambda: self._await_shrinks(log_ends))

    def _load(self, start: int, end: int) -> None:
        def put(first: int) -> None:
            keys = [key(number) for number in range(first, min(first + BATCH, end))]
            self._system.put_many(keys, VALUE).send(self._nodes.url(3))

        settle(self._system)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(put, range(start, end, BATCH)))

    def _rate(self, request: Callable[[str, str], Request], keys: int) -> Rate:
        """At random over all the keys: the median of three runs."""
        pids, rates = [self._nodes.pid(node) for node in self._nodes.ids], []
        for _ in range(3):
            load = Load([request(key(self._random.randrange(keys)), VALUE) for _ in range(2 * FEW)])
            before_s = cpu.seconds_used(pids)
            ran = wrk.run(self._nodes.urls, load, connections=CONNECTIONS, seconds=self._seconds)
            cpu_us = 1e6 * (cpu.seconds_used(pids) - before_s) / sum(it.requests for it in ran)
            rates.append(Rate(sum(it.requests / it.seconds for it in ran), cpu_us))
        return sorted(rates)[1]

    def _restart(self, name: str, end: Callable[[int], None]) -> None:
        """From starting the process to its first linearizable read."""
        with repeating(self._write):
            time.sleep(3)
            end(1)
            began = time.monotonic()
            self._nodes.start(1)
            await_reply(self._system.get(key(0), VALUE), self._nodes.url(1))
            took_s, cpu_s = time.monotonic() - began, cpu.seconds_used([self._nodes.pid(1)])
        time.sleep(2 + self._keys / 500_000)  # For the first scrub to end.
        scrubs = re.findall(r"checked the state's file in (.*)", self._nodes.log(1)) or ["no time"]
        found = f"{took_s:.2f} s ({cpu_s:.2f} s of CPU), and the first scrub took {scrubs[-1]}"
        self._say(name, found, took_s < 2)

    def _under_writes(self, name: str, work: Callable[[], None]) -> None:
        epoch, self._slowest_write_s = self._system.epoch(), 0
        with repeating(self._write):
            took_s = timed(work)
        writes = f"slowest write {1000 * self._slowest_write_s:,.0f} ms"
        elections = f"{self._system.epoch() - epoch} elections"
        self._say(name, f"{took_s:.1f} s, {writes}, {elections}, {self._disk_use()}")

    def _add_member(self) -> None:
        node, last = self._nodes.join(wait=False), self._system.get(key(self._keys - 1), VALUE)
        wait_until(lambda: succeeds(last, self._nodes.url(node)))
        if self._system.count(node, "user/") != self._keys:
            raise BenchError("the new member lacks keys")

    def _delete_most(self) -> None:
        """Keep the first quarter."""
        url, kept = self._nodes.url(2), self._keys // 4
        for first in range(kept, self._keys, 20 * BATCH):
            span = f"start={key(first)}&end={key(first + 20 * BATCH)}&timeout=60"
            Request("DELETE", f"/v1/kv?{span}").send(url)
        self._keys = kept
        self._say("delete three quarters", self._disk_use())

    def _shorten_history(self) -> None:
        """The history holds the deleted values. Only the primary's setting counts."""
        self._flags += ["--history", "10s"]
        self._nodes.stop(primary := self._nodes.primary())
        self._nodes.start(primary)
        settle(self._system)

    def _await_shrinks(self, log_ends: dict[int, int]) -> None:
        def new_log(node: int) -> str:
            return self._nodes.log(node)[log_ends[node] :]

        wait_until(lambda: all("shrank the ordered" in new_log(node) for node in log_ends))
        for node in self._nodes.ids:
            print(*re.findall(r".* shr[ai]nk.*", new_log(node)), sep="\n")
            if self._system.count(node, "user/") != self._keys:
                raise BenchError(f"node {node} has lost keys")

    def _write(self) -> None:
        """Up to 2,000 keys a second, at random."""
        keys = {key(self._random.randrange(self._keys)) for _ in range(20)}
        put = self._system.put_many(sorted(keys), VALUE)
        took_s = timed(lambda: await_reply(put, self._nodes.url(2)))
        self._slowest_write_s = max(self._slowest_write_s, took_s)
        time.sleep(0.01)

    def _sample_memory(self) -> None:
        """Of a node with its writer processes."""
        for node in filter(self._nodes.is_running, list(self._nodes.ids)):
            used_mib = memory.private_mib([self._nodes.pid(node)])
            self._peak_mib = max(self._peak_mib, used_mib)
        time.sleep(0.5)

    def _disk_use(self) -> str:
        return f"{disk_mib(self._system):,.0f} MiB of disk a node"

    def _say(self, name: str, found: str, is_met: bool = True) -> None:
        peak_mib, self._peak_mib = self._peak_mib, 0
        is_met &= peak_mib < 256
        self.missed += [name] * (not is_met)
        remark = f"; memory {peak_mib:,.0f} MiB" if peak_mib else ""
        print(f"{'ok  ' if is_met else 'MISS'} {name}: {found}{remark}", flush=True)


def timed(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def succeeds(request: Request, url: str) -> bool:
    try:
        request.send(url)
    except BenchError:
        return False
    return True


def wait_until(is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not is_done():
        if time.monotonic() > deadline:
            raise BenchError(f"a step has not ended in {PATIENCE_S} s")
        time.sleep(0.2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=10_000_000)
    parser.add_argument("--seconds", type=int, default=6, help="of each run that measures a rate")
    options = parser.parse_args()
    flags: list[str] = []
    with LocalCluster(direct=True, flags=flags) as nodes:
        check = Check(nodes, flags, options.keys, options.seconds)
        try:
            check.run()
        except BenchError:
            print(*(nodes.log(node)[-2000:] for node in nodes.ids), sep="\n", file=sys.stderr)
            raise
    return bool(check.missed)


if __name__ == "__main__":
    sys.exit(main())
