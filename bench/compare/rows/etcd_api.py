"""etcd's gRPC API on both stores. With TLS, ours checks a token too; etcd checks none."""

from bench.compare.measures import Finding
from bench.compare.rows.row import Row, on
from bench.compare.scenarios.grpc_calls import PAGE_KEYS, WATCHES, survey
from bench.compare.setups import Setup
from bench.compare.targets import AtLeast, AtMost

_KEYS = 50_000

# Each call's title, and its targets without TLS: for the rate, and for the CPU.
_CALLS = {
    "put": ("puts", 1.7, 0.5),
    "get": ("linearizable gets", 1.5, 0.5),
    "get-limit": ("gets with `limit=1`", 1.5, 0.5),
    "update": ("Kubernetes' updates of 2 KB", 1.4, 0.6),
    "page": (f"pages of {PAGE_KEYS} from {_KEYS:,} keys", 1, 1),
    "events": (f"puts sent to {WATCHES:,} watches", 1, 1),
    "renew": ("lease renewals", 1, 1),
}


def _rows(group: str, scheme: str) -> list[Row]:
    rows = []
    for call, (title, rate, cpu) in _CALLS.items():
        if scheme == "https":
            title, rate, cpu = f"{title}, with TLS", 1, 1
        name, calls = f"{group}-{call}", survey(call)
        rows += [
            Row(name, f"{title}, a second", Finding(calls, "rate"), AtLeast(rate), length=2),
            Row(
                f"{name}-cpu", f"{title}, CPU µs each", Finding(calls, "cpu"), AtMost(cpu), length=2
            ),
        ]
    return on(Setup(keys=_KEYS, scheme=scheme), *rows)


GROUPS = {"etcd-api": _rows("etcd-api", "http"), "etcd-api-tls": _rows("etcd-api-tls", "https")}
