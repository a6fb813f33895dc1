"""The rows of the comparison. To add one, write a `Measure` and list it in a group here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from bench import (
    backups,
    expiry,
    leases,
    libraries,
    locks,
    overload,
    sessions,
    startup,
    tellers,
    transfers,
    watches,
)
from bench.failover import freeze_gap_s, kill_gap_s
from bench.measures import Finding, Measure, elections, gap_ms, latency_us, throughput
from bench.targets import AtLeast, AtMost, Never, NoTarget, Over, Target, Under
from bench.workloads import gets, idempotent_puts, puts, transactions


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    measure: Measure | Finding
    target: Target
    combine_rounds: Callable[[Sequence[float]], float] = median
    filled: bool = True  # Whether the cluster starts with the keys of `workloads`, or empty.
    ours_only: bool = False


_BASICS = [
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
]

_FAULTS = [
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

_SURGE = overload.survey(saturating=256)
_OVERLOAD = [
    Row(
        "overload-put",
        "put rate kept at 2,560 connections in 1 GiB, %",
        Finding(_SURGE, "puts"),
        Over(70),
        ours_only=True,
    ),
    Row(
        "overload-get",
        "get rate kept, likewise, %",
        Finding(_SURGE, "gets"),
        Over(70),
        ours_only=True,
    ),
    Row(
        "overload-elections",
        "elections meanwhile",
        Finding(_SURGE, "elections"),
        Never(),
        combine_rounds=max,
        ours_only=True,
    ),
]

_TRANSFERS = [
    Row(
        "one-shot-10",
        "transfers/s, 10 accounts, one-shot",
        transfers.rate(tellers.one_shot, accounts=10),
        AtLeast(5),
        filled=False,
    ),
    Row(
        "transact-10",
        "transfers/s, 10 accounts, transact",
        transfers.rate(tellers.transact, accounts=10),
        AtLeast(2),
        filled=False,
    ),
    Row(
        "transact-10-worst",
        "slowest transfer, 10 accounts, transact, ms",
        transfers.worst_ms(tellers.transact, accounts=10),
        AtMost(1),
        combine_rounds=max,
        filled=False,
    ),
    Row(
        "transact-10000",
        "transfers/s, 10,000 accounts, transact",
        transfers.rate(tellers.transact, accounts=10_000),
        AtLeast(1.5),
        filled=False,
    ),
]

_MODES = [
    Row(
        f"{mode}-{accounts}",
        f"transfers/s, {accounts:,} accounts, {mode}",
        transfers.rate(teller, accounts=accounts),
        NoTarget(),
        filled=False,
        ours_only=True,
    )
    for accounts in (10, 10_000)
    for mode, teller in tellers.MODES.items()
]

_CLIENTS = [
    Row("client-put", "puts/s, Client / etcd3gw", libraries.blocking("put"), AtLeast(2)),
    Row("client-get", "gets/s, Client / etcd3gw", libraries.blocking("get"), AtLeast(2)),
    Row(
        "async-put",
        "puts/s, AsyncClient / aetcd, 64 tasks",
        libraries.concurrent("put", tasks=64),
        AtLeast(3),
    ),
    Row(
        "async-get",
        "gets/s, AsyncClient / aetcd, 64 tasks",
        libraries.concurrent("get", tasks=64),
        AtLeast(3),
    ),
    Row(
        "cli",
        "kvstore get, start to exit, ms",
        startup.get_ms,
        Under(150),
        filled=False,
        ours_only=True,
    ),
]

_WATCHES = [
    Row(
        "fan-out",
        "events/s, 1,000 watchers of one prefix",
        watches.fan_out(watchers=1000),
        AtLeast(2),
        filled=False,
    ),
    Row("watch-latency", "median put to event, us", watches.latency_us, AtMost(1), filled=False),
    Row(
        "idle",
        "put rate kept with 10,000 idle watchers and 100,000 leases, %",
        watches.put_rate_kept(watchers=10_000, leases=100_000),
        Over(90),
    ),
]

_LEASES = [
    Row(
        "lock",
        "lock hand-overs/s, 16 contenders",
        locks.hand_overs(contenders=16),
        AtLeast(2),
        filled=False,
    ),
    Row(
        "renew",
        "lease renewals/s, 64 connections",
        throughput(leases.renewals, connections=64),
        AtLeast(1),
        filled=False,
    ),
    Row(
        "expire-lease",
        "100,000 keys of one lease gone after, ms",
        expiry.gone_ms(expiry.by_lease),
        Under(3000),
        filled=False,
    ),
    Row(
        "expire-ttl",
        "100,000 keys with a ttl each gone after, ms",
        expiry.gone_ms(expiry.by_ttl),
        Under(3000),
        filled=False,
        ours_only=True,
    ),
]

_SESSIONS = [
    Row(
        "session-put",
        "session writes/s against our plain puts/s, 64 connections, %",
        sessions.write_rate_against_puts(connections=64),
        Over(100),
        ours_only=True,
    ),
    Row(
        "session-get",
        "session reads/s / serializable reads/s, 64 connections",
        throughput(sessions.reads, connections=64),
        AtLeast(2),
    ),
    Row(
        "causal-get",
        "causal reads/s / serializable reads/s, 64 connections",
        throughput(sessions.causal_reads, connections=64),
        AtLeast(2),
    ),
    Row(
        "session-memory",
        "memory late against early in 1,000,000 session writes, one node down, %",
        sessions.memory_kept(total=1_000_000, connections=256),
        Under(110),
        filled=False,
        ours_only=True,
    ),
]


def _backups(keys: int, suffix: str) -> list[Row]:
    survey = backups.survey(keys=keys)

    def row(name: str, title: str, finding: str, target: Target) -> Row:
        combine = max if finding == "elections" else median
        title = f"{title}, {keys:,} keys"
        return Row(f"{name}-{suffix}", title, Finding(survey, finding), target, combine, False)

    return [
        row("import", "keys/s, import / 64-put transactions", "import", AtLeast(2)),
        row("backup", "backup, ms", "time", AtMost(1)),
        row("restore", "restore to first read, ms", "restore", AtMost(1)),
        row("backup-size", "backup file, KiB", "size", AtMost(0.5)),
        # The same bound for every size: a tenth of the data at the larger one.
        row("backup-memory", "memory added by a backup, MiB", "memory", Under(25)),
        row("backup-writes", "put rate kept during backups, %", "writes", Over(50)),
        row("backup-elections", "elections during backups", "elections", Never()),
    ]


GROUPS = {
    "basics": _BASICS,
    "faults": _FAULTS,
    "overload": _OVERLOAD,
    "transfers": _TRANSFERS,
    "modes": _MODES,
    "clients": _CLIENTS,
    "watches": _WATCHES,
    "leases": _LEASES,
    "sessions": _SESSIONS,
    "backups": [*_backups(100_000, "100k"), *_backups(1_000_000, "1m")],
}
ROWS = [row for rows in GROUPS.values() for row in rows]


def select(names: Sequence[str]) -> list[Row]:
    """The rows that are named or in a group that is; with no names, all."""
    return [
        row
        for group, rows in GROUPS.items()
        for row in rows
        if not names or group in names or row.name in names
    ]
