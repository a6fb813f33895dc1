"""Each operation on keys, over HTTP. A rate is on 64 connections, unless its title says."""

from bench.compare.drivers import open_loop
from bench.compare.drivers import workloads as load
from bench.compare.measures import latency_us
from bench.compare.measures import throughput as rate
from bench.compare.rows.row import Row, on
from bench.compare.scenarios import ranges, resource_use
from bench.compare.setups import Setup
from bench.compare.targets import AtLeast, AtMost, NoTarget

PUTS, GETS = AtLeast(3), AtLeast(4)

_BASICS = on(
    Setup(),
    Row("put-64", "puts/s, 64 connections", rate(load.puts), PUTS, length=2),
    Row("put-256", "puts/s, 256 connections", rate(load.puts, 256), PUTS, length=2),
    Row("get-64", "gets/s, 64 connections", rate(load.gets), GETS, length=2),
    Row("get-256", "gets/s, 256 connections", rate(load.gets, 256), GETS, length=2),
    Row("idempotent", "puts/s with Idempotency-Key", rate(load.idempotent_puts), AtLeast(1.5)),
    Row("txn", "keys/s, 64 puts a txn, 6 connections", rate(load.transactions, 6), AtLeast(2)),
    Row("put-latency", "median put, one connection, µs", latency_us(load.puts), AtMost(0.5)),
    Row("get-latency", "median get, one connection, µs", latency_us(load.gets), AtMost(0.5)),
    *(
        Row(
            f"{name}-paced",
            f"median {name}, open loop at half of etcd's peak, µs",
            open_loop.median_us(workload),
            AtMost(1),
            length=2,
            paced_by=f"{name}-256",
        )
        for name, workload in [("put", load.puts), ("get", load.gets)]
    ),
    Row("memory", "private MiB a node, afterwards", resource_use.memory_used, AtMost(1), once=True),
)

_OPERATIONS = on(
    Setup(),
    Row("miss", "gets/s of missing keys", rate(load.misses)),
    Row("list-10", "lists/s of 10 keys", rate(load.lists(10))),
    Row("list-10000", "lists/s of 10,000 keys, 3 connections", rate(load.lists(10_000), 3)),
    Row("count", "counts/s of 1,000 keys, 12 connections", rate(load.counts(1000), 12)),
    Row("batch-get", "keys/s, 64 gets a batch, 6 connections", rate(load.batched_gets, 6)),
    Row("past-get", "gets/s at an old revision", rate(load.past_gets)),
    Row(
        "history", "histories/s of 10 versions", rate(ranges.histories), NoTarget(), ours_only=True
    ),
    Row("batch-put", "keys/s, 64 puts a batch, 6 connections", rate(load.batched_puts, 6)),
    Row("swap", "one-shot txns/s: one condition, two puts", rate(load.swaps)),
    Row("create", "conditional puts/s", rate(load.creates)),
    Row("delete", "deletes/s", rate(load.deletes)),
    Row("add", "adds/s, against etcd's puts", rate(load.adds)),
    Row("append", "appends/s, against etcd's puts", rate(load.appends)),
    Row("delete-prefix", "delete of 100,000 keys, ms", ranges.delete_ms(keys=100_000), AtMost(1)),
)

GROUPS = {"basics": _BASICS, "operations": _OPERATIONS}
