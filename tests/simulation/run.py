"""One random run: a seed picks the cluster, its settings, the clients' work and the faults."""

import traceback
from random import Random
from unittest.mock import patch

from kvstore.api.operations import Command, Put, ValueType
from kvstore.backup.archive.settings import ArchiveSettings
from kvstore.state.steps import SLICE
from kvstore.storage.settings import StorageSettings
from kvstore_cluster.timers import MIB, Timers
from kvstore_cluster.waiting import Failure
from tests.simulation.archive import Archive
from tests.simulation.client import Client
from tests.simulation.faults import make_trouble
from tests.simulation.referee import require
from tests.simulation.simulation import Simulation
from tests.simulation.watching import small_pieces
from tests.simulation.workloads import WORKLOADS
from tests.simulation.workloads.checkpoints import Checkpoints
from tests.simulation.workloads.churn import WORK_ROWS_MAX, Churn
from tests.simulation.workloads.counts import SEGMENT_KEYS, Counts
from tests.simulation.workloads.joined import JoinedCalls
from tests.simulation.workloads.leases import Leases
from tests.simulation.workloads.locks import Locks
from tests.simulation.workloads.queues import Queues
from tests.simulation.workloads.watches import Watches

_TROUBLE_MS = 3000
_CLIENTS = 6
# Slow, so few runs have one.
_LONG_WORKLOADS = [Watches, Leases, Locks, Checkpoints, Churn, JoinedCalls, Counts, Queues]


def run_seed(seed, trace=None):
    """Returns the finished simulation, or raises what went wrong."""
    random = Random(f"settings {seed}")
    size = random.choice([1, 3, 3, 3, 3, 3, 5, 5])
    sim = Simulation(seed, size, _timers(random), _storage(random, seed), trace)
    sim.record(f"seed {seed}: {size} nodes, {sim.timers}, {sim.storage}")
    for server in sim:
        server.sync_ms_max = random.choice([0, 2, 10])
        server.clock.rate = random.uniform(0.95, 1.05)
    if seed % 4 == 3:
        Archive(sim, _archive_settings(Random(f"archive {seed}")))
    try:
        with (
            patch("kvstore.node.apply_loop.SLICE", work := random.choice([1, 8, SLICE])),
            patch("kvstore.sessions.apply_loop.SLICE", work),
            patch("kvstore.api.limits.WORK_ROWS_MAX", WORK_ROWS_MAX),
            patch("kvstore.state.range_counts.SEGMENT_KEYS", SEGMENT_KEYS),
            patch("kvstore.state.reader.SEGMENT_KEYS", SEGMENT_KEYS),
            small_pieces(random),
        ):
            _run(sim.start())
    except Exception as error:
        error.add_note(f"Replay it: python -m tests.simulation --first {seed} --seeds 1 --trace")
        raise
    return sim


def attempt(seed, trace=None):
    """What went wrong, if anything."""
    try:
        run_seed(seed, trace)
    except Exception:
        return f"Seed {seed} failed.\n{traceback.format_exc(limit=-4)}"
    return None


def _run(sim):
    random = sim.random
    workloads = _choose_workloads(random)
    if sim.archive and sim.archive.random.random() < 0.7:
        sim.archive.catch_up()  # So that the whole run has to be replayed.
    trouble = sim.spawn(make_trouble(sim, _TROUBLE_MS))
    if sim.archive:
        sim.spawn(sim.archive.make_trouble(until=trouble))

    async def work(client):
        while not trouble.done:
            await sim.sleep(random.choice([1, 10, 300]) * random.random())
            await random.choice(workloads).step(client)

    for task in [sim.spawn(work(Client(sim, f"client{n}"))) for n in range(_CLIENTS)]:
        sim.wait(task, "a client's last request to be answered")
    for server in sim:
        sim.wait(sim.spawn(_write_through(server)), f"{server} to take a write")
    for workload in workloads:
        sim.wait(sim.spawn(workload.check(Client(sim, "checker"))), "the final reads")
    if sim.archive:
        sim.archive.check()
    sim.settle()
    alarms = sum("so the disk has lost writes" in n for s in sim.machines.values() for n in s.notes)
    require(sim.disks_gone_back or not alarms, "no false alarm", "a sound disk gave up its vote")


def _choose_workloads(random):
    chosen = random.sample(WORKLOADS, random.randint(2, 3))
    if random.random() < 0.25:
        chosen[0] = random.choice(_LONG_WORKLOADS)
    return [workload(random) for workload in chosen]


async def _write_through(server):
    while isinstance(await server.write(Command(Put(b"alive", b"", ValueType.BYTES))), Failure):
        await server.sim.sleep(server.sim.timers.heartbeat_ms)


# The bounds are often tiny, so that a short run reaches them.


def _timers(random):
    choice = random.choice
    return Timers(
        timeout_ms=choice([150, 200, 300]),
        steady_ms=choice([200, 1000, 5000]),
        batch_bytes_max=choice([1, 200, MIB]),
        window_bytes_max=choice([1, 500, MIB]),
        small_bytes_max=choice([0, 60, 4096]),
        bulk_bytes_min=choice([16, 100, 65536]),
        uncommitted_entries_max=choice([1, 2, 8]),
        cache_bytes_max=choice([0, 500, MIB]),
        backlog_bytes_max=choice([0, 3000, MIB]),
        queue_bytes_max=choice([100, MIB, MIB]),
        waiters_max=choice([2, 1000, 1000]),
    )


def _archive_settings(random):
    choice = random.choice
    return ArchiveSettings(
        full_every_ms=choice([300, 1000, 1e9]),
        keep_ms=choice([1, 1000, 1e9, 1e9]),
        log_every_ms=choice([80, 400]),
        file_bytes_max=choice([1, 1000, MIB]),
        idle_ms_min=choice([500, 4000]),
    )


def _storage(random, seed):
    choice = random.choice
    return StorageSettings(
        history_ms=choice([0, 1e9]),
        history_bytes_max=choice([500, MIB]),
        flush_rows=choice([2, 30, 10_000]),
        flush_bytes=choice([500, MIB]),
        flush_ms=choice([20, 300, 2000]),
        segment_bytes=choice([1, 500, 4000]),
        log_keep_bytes=choice([0, 0, 2000, MIB]),
        log_bytes_max=choice([0, 4000, MIB]),
        write_id_ms=[200, 1000, 600_000][seed % 3],
    )
