"""TLS for clients, and mutual TLS between nodes. Ours checks a token too; etcd checks none."""

from bench.compare.drivers import workloads as load
from bench.compare.measures import throughput as rate
from bench.compare.rows.row import Row, on
from bench.compare.setups import Setup
from bench.compare.targets import AtLeast

_TLS = on(
    Setup(scheme="https"),
    Row("tls-put", "puts/s with TLS, 64 connections", rate(load.puts), AtLeast(2), length=3),
    Row("tls-get", "gets/s with TLS, 64 connections", rate(load.gets), AtLeast(2), length=2),
)

GROUPS = {"tls": _TLS}
