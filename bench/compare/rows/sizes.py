"""Puts and gets as the values, the keys, the cluster, its network and its disks change."""

from bench.compare.drivers import workloads as load
from bench.compare.measures import Finding, latency_us
from bench.compare.measures import throughput as rate
from bench.compare.rows.row import Row, Share, on
from bench.compare.scenarios import disk_return, resource_use
from bench.compare.scenarios.resource_use import restart_ms
from bench.compare.setups import ETCD, OURS, Setup
from bench.compare.targets import AtMost, Both, Over, Under

_ROOMY = {ETCD: [f"--quota-backend-bytes={8 << 30}"]}  # By default it stops writing at 2 GiB.
_RESTART = Both(Under(2000), AtMost(1))


def _rates(
    name: str, title: str, setup: Setup, connections: int = 64, length: int = 1
) -> list[Row]:
    return on(
        setup,
        Row(f"put-{name}", f"puts/s, {title}", rate(load.puts, connections), length=length),
        Row(f"get-{name}", f"gets/s, {title}", rate(load.gets, connections)),
    )


def _slowed(name: str, title: str, setup: Setup) -> list[Row]:
    lone = f"median put, one connection, {title}, µs"
    latency = Row(f"put-latency-{name}", lone, latency_us(load.puts), AtMost(1))
    return _rates(name, title, setup) + on(setup, latency)


def _keys(name: str, count: int, *more: Row) -> list[Row]:
    setup, keys = Setup(keys=count), f"{count:,} keys"
    memory = AtMost(0.5 if count >= 100_000 else 1)
    return _rates(name, f"{keys}, random", setup, length=2) + on(
        setup,
        Row(f"put-{name}-in-order", f"puts/s, {keys}, sequential", rate(load.sequential_puts)),
        Row(f"get-{name}-in-order", f"gets/s, {keys}, sequential", rate(load.sequential_gets)),
        Row(
            f"memory-{name}",
            f"private MiB a node, {keys}",
            resource_use.memory_used,
            memory,
            once=True,
        ),
        Row(
            f"disk-{name}", f"disk MiB a node, {keys}", resource_use.disk_used, AtMost(1), once=True
        ),
        *more,
    )


_VALUES = [
    *_rates("16b", "16 B values", Setup(keys=10_000, value_bytes=16)),
    *_rates("4k", "4 KiB values", Setup(keys=10_000, value_bytes=4096)),
    *_rates("1mib", "1 MiB, 12 connections", Setup(keys=30, value_bytes=1 << 20, flags=_ROOMY), 12),
]

_GROWN = "at 1,000,000 keys against 100,000, %"
_SCALE = [
    *_keys("10k", 10_000),
    *_keys("100k", 100_000),
    *_keys(
        "1m",
        1_000_000,
        Row("put-kept", f"put rate {_GROWN}", Share("put-1m", "put-100k"), Over(75)),
        Row("get-kept", f"get rate {_GROWN}", Share("get-1m", "get-100k"), Over(75)),
        Row("memory-kept", f"memory {_GROWN}", Share("memory-1m", "memory-100k"), Under(110)),
        Row("idle-cpu", "idle, % of a core, busiest node", resource_use.idle_cpu, Under(2)),
        Row("restart", "restart after SIGTERM, 1,000,000 keys, ms", restart_ms("stop"), _RESTART),
        Row("recover", "restart after kill -9, 1,000,000 keys, ms", restart_ms("kill"), _RESTART),
    ),
]

_CLUSTERS = [  # Three plain nodes are `put-10k` and `get-10k`.
    *_rates("1-node", "one node", Setup(keys=10_000, nodes=1)),
    *_rates("5-nodes", "five nodes", Setup(keys=10_000, nodes=5)),
    *_slowed("far", "nodes 2 ms apart", Setup(keys=10_000, delay_ms=2)),
    *_slowed("slow-disk", "5 ms more a sync", Setup(keys=10_000, sync_ms=5)),
]

_LATE = "under overwrites, last quarter against second, %"
_LEVEL = on(
    Setup(flags={OURS: ["--history-size", "16MiB"]}),
    Row("level-memory", f"memory {_LATE}", Finding(resource_use.levelling, "memory"), Under(110)),
    Row("level-disk", f"disk use {_LATE}", Finding(resource_use.levelling, "disk"), Under(110)),
    once=True,
    ours_only=True,
)

_SPACE = on(
    Setup(keys=10, flags={OURS: ["--history", "1s"]}),
    Row(
        "disk-returned",
        "disk MiB a node after 128 MiB are deleted",
        disk_return.left_after_deletes,
        Under(disk_return.LEFT_MIB_MAX),
    ),
    Row(
        "slow-backup",
        "growth of the state under a backup that is not read, %",
        disk_return.slow_backup_growth,
        Under(10),
    ),
    once=True,
    ours_only=True,
)

GROUPS = {
    "values": _VALUES,
    "scale": _SCALE,
    "clusters": _CLUSTERS,
    "space": _SPACE,
    "level": _LEVEL,
}
