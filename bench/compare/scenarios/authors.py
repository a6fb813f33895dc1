"""What it costs to record who made each change, and to ask."""

import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Raw

from bench.compare.drivers.background import steady_puts
from bench.compare.drivers.latency import Latency
from bench.compare.drivers.workloads import puts
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, throughput
from bench.compare.setups import Settings
from bench.compare.systems.base import System, settle
from bench.compare.systems.ours import Kvstore
from bench.compare.systems.programs import run
from kvstore.api.operations import Command, Put, ValueType
from kvstore.state.access import AccessToken, AuthorizedCommand, id_of
from kvstore.state.machine import Machine, encode_command
from kvstore.state.steps import finish
from kvstore.storage.database import Database
from kvstore_cluster import levels
from kvstore_cluster.records import CommandBatch, Entry, Membership, Position

PUTS_PER_ENTRY, ENTRIES = 256, 200
PUTS_PER_SECOND = 1000
RUNS = 3
TOKEN_HASH = b"t" * 32


class _Anonymous(Machine):
    """It checks each put's token as any machine does, and stores no name."""

    @property
    def _authors(self) -> dict[int, AccessToken]:
        return {}


def share_of_a_put(system: System, settings: Settings) -> Sample:
    """What names add to applying a put on each node, as a percentage of all a put's CPU time.

    No flag turns names off, and two clusters would differ by more than they cost. So the
    difference is taken in this process. It leaves out writing the name's bytes to the disk.
    """
    if not (whole_us := throughput(puts)(system, settings).cpu_us_per_operation):
        raise BenchError("the nodes' CPU time could not be read from /proc")
    added_us = settings.setup.nodes * _added_to_apply_us(settings.value.encode())
    return Sample(100 * added_us / whole_us, remark=f"{added_us:.2f} of {whole_us:.1f} us")


def _added_to_apply_us(value: bytes) -> float:
    """The two machines apply the same entries by turns, and the median difference counts."""
    keys = (b"key-%07d" % number for number in range(PUTS_PER_ENTRY))
    commands = (Raw(encode_command(Command(Put(key, value, ValueType.TEXT)))) for key in keys)
    payloads = [encode_command(AuthorizedCommand(id_of(TOKEN_HASH), it)) for it in commands]
    batch = CommandBatch(1, 1, 1, 0, 0, list(range(PUTS_PER_ENTRY)), payloads)
    with TemporaryDirectory(prefix="bench-authors-") as directory:
        database = Database(Path(directory), writable=True)
        named, anonymous = (kind(database.snapshot()) for kind in (Machine, _Anonymous))
        for machine in named, anonymous:
            machine.position = Position(membership=Membership(0, {}, level=levels.NEWEST))
            machine.access.seed(TOKEN_HASH, 0)
        differences_ns = []
        for index in range(1, ENTRIES + 1):
            took_ns = {}
            for machine in (named, anonymous)[:: 1 if index % 2 else -1]:
                began_ns = time.thread_time_ns()
                finish(machine.apply(Entry(index, 1, index, 0, [batch])))
                took_ns[machine] = time.thread_time_ns() - began_ns
            differences_ns.append(took_ns[named] - took_ns[anonymous])
        if named.revision != ENTRIES * PUTS_PER_ENTRY:
            raise BenchError("the puts were not applied")
        database.close()
    return sorted(differences_ns)[ENTRIES // 2] / PUTS_PER_ENTRY / 1000


def log_ms(prefix: str, limit: int) -> Measure:
    """The median of whole runs of `kvstore log --since 2h`, while other keys are written.

    The cluster was filled in order within that time, so the lower a prefix, the older its changes.
    """

    def measure(system: System, settings: Settings) -> Sample:
        assert isinstance(system, Kvstore)
        command = [sys.executable, "-P", "-m", "kvstore", "--url", system.nodes.url(settle(system))]
        command += ["log", prefix, "--since", "2h", "--limit", str(limit)]
        expected = min(limit, sum(key.startswith(prefix) for key in settings.keys))
        durations_s = []
        with steady_puts(system, "load-", PUTS_PER_SECOND):
            for _ in range(RUNS):
                began = time.monotonic()
                printed = run(*command, environment=os.environ | {"PYTHONPATH": str(system.source)})
                durations_s.append(time.monotonic() - began)
                if (lines := printed.count(b"\n")) < expected:
                    raise BenchError(f"log printed {lines} changes of {expected}")
        latency = Latency.of_seconds(durations_s)
        return Sample(latency.median_us / 1000, latency=latency)

    return measure
