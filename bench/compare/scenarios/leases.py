"""Leases that outlast a row, and the loads of granting and renewing them."""

from contextlib import ExitStack

from bench.compare.drivers.http_client import Connection
from bench.compare.drivers.workloads import Load
from bench.compare.setups import Settings
from bench.compare.systems.base import System, settle

TTL_S = 3600
RENEWED_LEASES = 1000
GRANTS_AT_ONCE = 250


def grant(system: System, count: int) -> list[str]:
    url, request = system.nodes.url(settle(system)), system.grant(TTL_S)
    leases: list[str] = []
    with ExitStack() as stack:
        pool = [stack.enter_context(Connection(url)) for _ in range(min(count, GRANTS_AT_ONCE))]
        while connections := pool[: count - len(leases)]:
            for connection in connections:
                connection.send(request)
            leases += [system.lease_in(connection.reply()) for connection in connections]
    return leases


def grants(system: System, settings: Settings) -> Load:
    return Load([system.grant(TTL_S)] * len(system.nodes.ids))


def renewals(system: System, settings: Settings) -> Load:
    return Load([system.renew(lease) for lease in grant(system, RENEWED_LEASES)])
