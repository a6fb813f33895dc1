"""The CPU time of one operation, against that of an earlier commit on the same Python."""

from bench.compare.drivers import workloads as load
from bench.compare.measures import Measure
from bench.compare.rows.row import Row, on
from bench.compare.scenarios.cpu_cost import of_get_command_us, of_nodes_us, puts_with_ttl
from bench.compare.setups import BASELINE, Setup
from bench.compare.targets import AtMost


def _row(name: str, operation: str, measure: Measure, ratio: float) -> Row:
    return Row(f"cpu-{name}", f"CPU µs for {operation}", measure, AtMost(ratio), rival=BASELINE)


_CPU = on(
    Setup(),
    _row("command", "`kvstore get`", of_get_command_us, 0.7),
    _row("get", "a get", of_nodes_us(load.gets), 0.85),
    _row("list", "a list of 10", of_nodes_us(load.lists(10)), 0.8),
    _row("put", "a put", of_nodes_us(load.puts), 0.95),
    _row("txn", "a one-shot transaction", of_nodes_us(load.swaps), 0.65),
    _row("add", "an add", of_nodes_us(load.adds), 0.65),
    _row("create", "a conditional put", of_nodes_us(load.creates), 0.65),
    _row("ttl", "a put with a ttl", of_nodes_us(puts_with_ttl), 0.65),
)

GROUPS = {"cpu": _CPU}
