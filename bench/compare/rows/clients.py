"""The other ways in: the Python clients, the command line, and etcd's gRPC interface."""

from bench.compare.drivers import workloads as load
from bench.compare.measures import Measure, latency_us, versus
from bench.compare.measures import throughput as rate
from bench.compare.rows.row import Row, on
from bench.compare.scenarios import grpc
from bench.compare.scenarios.libraries import blocking, concurrent
from bench.compare.scenarios.startup import command_ms
from bench.compare.scenarios.typed_reads import extra_time
from bench.compare.setups import Setup
from bench.compare.targets import AtLeast, AtMost, Both, Under

_ASYNC = "AsyncClient / aetcd, 64 tasks"
_CLIENTS = on(
    Setup(),
    Row("client-put", "puts/s, Client / etcd3gw", blocking("put"), AtLeast(2)),
    Row("client-get", "gets/s, Client / etcd3gw", blocking("get"), AtLeast(2)),
    Row("client-list", "lists/s of 10, Client / etcd3gw", blocking("list")),
    Row("client-swap", "one-shot txns/s, Client / etcd3gw", blocking("swap")),
    Row("client-delete", "deletes/s, Client / etcd3gw", blocking("delete")),
    Row("async-put", f"puts/s, {_ASYNC}", concurrent("put", tasks=64), AtLeast(3)),
    Row("async-get", f"gets/s, {_ASYNC}", concurrent("get", tasks=64), AtLeast(3)),
    Row("async-list", f"lists/s of 10, {_ASYNC}", concurrent("list", tasks=64)),
    Row("async-swap", f"one-shot txns/s, {_ASYNC}", concurrent("swap", tasks=64)),
    Row("async-delete", f"deletes/s, {_ASYNC}", concurrent("delete", tasks=64)),
    Row(
        "typed-get",
        "time that type= adds to a get, %",
        extra_time("get"),
        Under(10),
        ours_only=True,
    ),
    Row(
        "typed-list",
        "time that type= adds to a list of 100, %",
        extra_time("list"),
        Under(10),
        ours_only=True,
    ),
)

_COMMANDS = on(
    Setup(keys=0),
    Row("cli-get", "kvstore / etcdctl get, ms", command_ms("get"), Both(Under(150), AtMost(1))),
    Row("cli-put", "kvstore / etcdctl put, ms", command_ms("put"), AtMost(1)),
    Row("cli-delete", "kvstore / etcdctl delete, ms", command_ms("delete"), AtMost(1)),
    Row("cli-list", "kvstore / etcdctl list of 10, ms", command_ms("list"), AtMost(1)),
)


def _rate(name: str, how: str, ours: Measure, in_flight: int, ratio: float) -> Row:
    """Both stores have the same number of keys in flight."""
    call: grpc.Call = "put" if name.startswith("put") else "get"
    title = f"{call}s/s, {how} / gRPC, {in_flight} in flight"
    measure = versus(ours, grpc.throughput(call, in_flight=in_flight))
    return Row(f"grpc-{name}", title, measure, AtLeast(ratio))


def _latency(call: grpc.Call, workload: load.Workload) -> Row:
    title = f"median {call}, HTTP / gRPC, one in flight, µs"
    measure = versus(latency_us(workload), grpc.latency_us(call))
    return Row(f"grpc-{call}-latency", title, measure, AtMost(1))


_GRPC = on(
    Setup(),
    _rate("put", "HTTP", rate(load.puts, 256), 256, 1),
    _rate("get", "HTTP", rate(load.gets, 256), 256, 1),
    Row(
        "grpc-txn",
        "keys/s, 64 puts a txn, HTTP / gRPC, 6 in flight",
        versus(rate(load.transactions, 6), grpc.throughput("txn", in_flight=6)),
    ),
    _latency("put", load.puts),
    _latency("get", load.gets),
    _rate("put-batch", "/v1/batch", rate(load.batched_puts, 6), 384, 3),
    _rate("get-batch", "/v1/batch", rate(load.batched_gets, 6), 384, 3),
    _rate("put-async", "AsyncClient", concurrent("put", tasks=256), 256, 3),
    _rate("get-async", "AsyncClient", concurrent("get", tasks=256), 256, 3),
)

GROUPS = {"clients": _CLIENTS, "commands": _COMMANDS, "grpc": _GRPC}
