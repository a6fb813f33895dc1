"""Clients move money between random accounts. Then each balance must be what they say it is."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from bench.compare.drivers import closed_loop
from bench.compare.drivers.workloads import fill
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, cpu_us
from bench.compare.scenarios.transfer_methods import Transfer, TransferMethod, compare_and_swap
from bench.compare.setups import Settings
from bench.compare.systems.base import System, settle
from bench.compare.systems.etcd import Etcd

CLIENTS = 32
PREFIX = "account/"
OPENING_BALANCE = 1_000_000  # So that no transfer is refused.


def rate(method: TransferMethod, *, accounts: int) -> Measure:
    """Committed transfers per second."""

    def measure(system: System, settings: Settings) -> Sample:
        totals, cost_us = _run(system, method, settings.scaled(accounts), settings.seconds)
        remark = f"the slowest took {1000 * totals.step_s_max:,.0f} ms"
        return Sample(totals.steps / totals.seconds, cost_us / totals.steps, remark, totals.latency)

    return measure


def worst_ms(method: TransferMethod, *, accounts: int) -> Measure:
    """The longest that one transfer took, with all its retries."""

    def measure(system: System, settings: Settings) -> Sample:
        totals, _ = _run(system, method, settings.scaled(accounts), settings.seconds)
        return Sample(1000 * totals.step_s_max)

    return measure


class Customer:
    """Makes transfers, and remembers those that were acknowledged."""

    def __init__(self, transfer: Transfer, accounts: Sequence[str], seed: int) -> None:
        self.changes: Counter[str] = Counter()
        self._transfer = transfer
        self._accounts = accounts
        self._random = random.Random(seed)

    def pay(self) -> None:
        payer, payee = self._random.sample(self._accounts, 2)
        self._transfer(payer, payee)
        self.changes[payer] -= 1
        self.changes[payee] += 1


def audit(accounts: Sequence[str], customers: Sequence[Customer], found: Mapping[str, int]) -> None:
    """A right total would not be enough: a transfer that was lost or repeated keeps it too."""
    for account in accounts:
        due = OPENING_BALANCE + sum(customer.changes[account] for customer in customers)
        if found.get(account) != due:
            raise BenchError(f"{account} holds {found.get(account)}, but should hold {due}")


def _run(
    system: System, method: TransferMethod, count: int, seconds: int
) -> tuple[closed_loop.Totals, float]:
    if isinstance(system, Etcd):
        method = compare_and_swap
    accounts = [f"{PREFIX}{number:05}" for number in range(count)]
    fill(system, accounts, str(OPENING_BALANCE))
    primary = settle(system)
    with ExitStack() as stack:
        customers = [
            Customer(stack.enter_context(method(system.nodes.url(primary))), accounts, seed)
            for seed in range(CLIENTS)
        ]
        cpu_us_before = cpu_us(system)
        totals = closed_loop.repeat([customer.pay for customer in customers], seconds)
        cost_us = cpu_us(system) - cpu_us_before
    audit(accounts, customers, system.numbers(primary, PREFIX))
    return totals, cost_us
