"""Transactions, watches, leases, locks and sessions."""

from dataclasses import replace

from bench.compare.measures import throughput as rate
from bench.compare.rows.row import Row, on
from bench.compare.scenarios import leases, sessions, watches
from bench.compare.scenarios.expiry import by_lease, by_ttl, gone_ms
from bench.compare.scenarios.locks import hand_overs
from bench.compare.scenarios.transfer_methods import MODES, TransferMethod, one_shot, transact
from bench.compare.scenarios.transfers import rate as transfer_rate
from bench.compare.scenarios.transfers import worst_ms
from bench.compare.setups import Setup
from bench.compare.targets import AtLeast, AtMost, Both, NoTarget, Over, Under


def _transfers(name: str, method: TransferMethod, accounts: int, ratio: float | None = None) -> Row:
    title, target = f"transfers/s, {accounts:,} accounts, {name}", AtLeast(ratio) if ratio else None
    measure = transfer_rate(method, accounts=accounts)
    row = Row(f"{name}-{accounts}", title, measure, target or NoTarget(), ours_only=not target)
    return replace(row, length=2) if method is transact else row


_BANK = Setup(keys=0)
_SLOWEST = "slowest transfer, 10 accounts, transact, ms"
_TRANSFERS = on(
    _BANK,
    _transfers("one-shot", one_shot, 10, 5),
    _transfers("transact", transact, 10, 2.5),
    Row("transact-10-worst", _SLOWEST, worst_ms(transact, accounts=10), AtMost(1), max),
    _transfers("transact", transact, 10_000, 2),
)
_MODES = on(_BANK, *(_transfers(*mode, count) for count in (10, 10_000) for mode in MODES.items()))

_WATCHES = on(
    Setup(),
    Row("fan-out", "events/s to 1,000 watchers", watches.fan_out(watchers=1000), AtLeast(2)),
    Row("watch-latency", "median put to event, µs", watches.latency_us, AtMost(1)),
    Row(
        "idle",
        "put rate kept with 10,000 idle watchers and 100,000 leases, %",
        watches.put_rate_kept(watchers=10_000, leases=100_000),
        Over(95),
        once=True,
        length=3,
    ),
)

_GONE, _SOON = "gone after, ms", Under(3000)
_LEASES = on(
    Setup(keys=0),
    Row("lock", "lock hand-overs/s, 16 contenders", hand_overs(contenders=16), AtLeast(2)),
    Row("renew", "lease renewals/s", rate(leases.renewals)),
    Row(
        "expire-lease",
        f"100,000 keys of a lease {_GONE}",
        gone_ms(by_lease),
        Both(_SOON, AtMost(1)),
        once=True,
    ),
    Row(
        "expire-ttl",
        f"100,000 keys with a ttl each {_GONE}",
        gone_ms(by_ttl),
        _SOON,
        once=True,
        ours_only=True,
    ),
    Row("grant", "lease grants/s", rate(leases.grants)),
)

_SESSIONS = on(
    Setup(),
    Row(
        "session-put",
        "session writes/s against our plain puts/s, %",
        sessions.write_rate_against_puts(connections=64),
        Over(100),
        ours_only=True,
    ),
    Row("session-get", "session / serializable reads/s", rate(sessions.reads), AtLeast(2)),
    Row("causal-get", "causal / serializable reads/s", rate(sessions.causal_reads), AtLeast(2)),
) + on(
    Setup(keys=0),
    Row(
        "session-memory",
        "memory late against early in 1,000,000 session writes, one node down, %",
        sessions.memory_kept(count=1_000_000, connections=256),
        Under(110),
    ),
    once=True,
    ours_only=True,
)

GROUPS = {
    "transfers": _TRANSFERS,
    "modes": _MODES,
    "watches": _WATCHES,
    "leases": _LEASES,
    "sessions": _SESSIONS,
}
