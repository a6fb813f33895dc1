"""The rows of the README's table and of the chart, each against etcd's best interface for it."""

from collections.abc import Mapping
from dataclasses import replace

from bench.compare import results
from bench.compare.results import Outcome, Record
from bench.compare.rows import ROWS
from bench.compare.setups import ETCD
from bench.compare.targets import AtLeast

_ROWS_BY_INTERFACE = {
    "puts/s, 256 in flight": {"JSON": "put-256", "gRPC": "grpc-put"},
    "linearizable gets/s, 256 in flight": {"JSON": "get-256", "gRPC": "grpc-get"},
    "keys/s, 64 puts in a transaction": {"JSON": "txn", "gRPC": "grpc-txn"},
    "median put, one at a time, µs": {"JSON": "put-latency", "gRPC": "grpc-put-latency"},
    "median get, one at a time, µs": {"JSON": "get-latency", "gRPC": "grpc-get-latency"},
    "gap in writes when the primary is killed, ms": {"": "kill"},
    "private memory of a node, 100,000 keys, MiB": {"": "memory"},
    "one command, `kvstore get` and `etcdctl get`, ms": {"": "cli-get"},
}


def outcomes(records: Mapping[str, Record]) -> list[Outcome]:
    """A line is left out unless every interface was measured, for one might have been better."""
    measured = {it.row.name: it for it in results.outcomes(ROWS, records) if it.ratio()}
    lines = []
    for title, rows in _ROWS_BY_INTERFACE.items():
        if all(name in measured for name in rows.values()):
            interface = max(rows, key=lambda it: _merit_of_etcd(measured[rows[it]]))
            best = measured[rows[interface]]
            row = replace(best.row, title=f"{title} (etcd: {interface})" if interface else title)
            lines.append(replace(best, row=row))
    return lines


def _merit_of_etcd(outcome: Outcome) -> float:
    figure = outcome.figure(ETCD) or 0
    return figure if isinstance(outcome.row.target, AtLeast) else -figure
