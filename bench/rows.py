"""The rows of the comparison. To add one, write a `Measure` and list it here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from bench.failover import freeze_gap_s, kill_gap_s
from bench.measures import Measure, elections, gap_ms, latency_us, throughput
from bench.targets import AtLeast, AtMost, Never, Target
from bench.workloads import gets, idempotent_puts, puts, transactions


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    measure: Measure
    target: Target
    combine_rounds: Callable[[Sequence[float]], float] = median


ROWS = [
    Row("put-64", "puts/s, 64 connections", throughput(puts, connections=64), AtLeast(2)),
    Row("put-256", "puts/s, 256 connections", throughput(puts, connections=256), AtLeast(2)),
    Row("get-64", "gets/s, 64 connections", throughput(gets, connections=64), AtLeast(2.5)),
    Row("get-256", "gets/s, 256 connections", throughput(gets, connections=256), AtLeast(2.5)),
    Row(
        "idempotent",
        "puts/s with Idempotency-Key, 64 connections",
        throughput(idempotent_puts, connections=64),
        AtLeast(1.5),
    ),
    Row(
        "txn",
        "keys/s, 64 puts a transaction, 6 connections",
        throughput(transactions, connections=6),
        AtLeast(2),
    ),
    Row("put-latency", "median put, one connection, us", latency_us(puts), AtMost(0.5)),
    Row("get-latency", "median get, one connection, us", latency_us(gets), AtMost(0.5)),
    Row("kill", "gap in writes, primary killed, ms", gap_ms(kill_gap_s), AtMost(0.25)),
    Row("freeze", "gap in writes, primary frozen, ms", gap_ms(freeze_gap_s), AtMost(0.5)),
    Row(
        "elections",
        "elections under puts, 256 connections",
        elections(puts, connections=256),
        Never(),
        combine_rounds=max,  # A median would hide a round that had one.
    ),
]
