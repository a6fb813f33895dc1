"""Random runs catch a read that is not recorded, and work that is charged wrongly."""

import pytest

from kvstore.state.budget import Budget
from kvstore.state.keys import Keys
from kvstore.state.range_counts import RangeCounts
from kvstore.state.reader import Reader
from kvstore.storage.tables import Table
from kvstore_cluster.digests import Diverged
from tests.simulation.known_seeds import seeds_for
from tests.simulation.referee import Violation
from tests.simulation.run import run_seed
from tests.simulation.workloads.churn import Churn
from tests.simulation.workloads.counts import Counts
from tests.simulation.workloads.interactive import Interactive


def count_without_telling_the_transaction(plant):
    count = Reader.count

    def count_unseen(self, *arguments):
        observer, self._Reader__observer = self._Reader__observer, None
        try:
            return (yield from count(self, *arguments))
        finally:
            self._Reader__observer = observer

    plant(Reader, "count", count_unseen)


def charge_only_for_what_is_returned(plant):
    with_staged = Reader._with_staged

    def only_live_keys(self, *arguments):
        chunk, rest = with_staged(self, *arguments)
        return {key: row for key, row in chunk.items() if type(row) is bytes or row.version}, rest

    plant(Reader, "_with_staged", only_live_keys)


def charge_for_the_overlay(plant):
    begin, scan_layers, budgets = Budget.restart, Table.scan_layers, []

    def note(self):
        begin(self)
        budgets[:] = [self]

    def charge(self, *arguments):
        rows, rest = scan_layers(self, *arguments)
        for budget in budgets:
            budget.rows += sum(not row for row in rows.values())
        return rows, rest

    plant(Budget, "restart", note)
    plant(Table, "scan_layers", charge)
    plant("kvstore.storage.scan_cache._DELETED_MIN", 1000)


def flush_keys_without_their_totals(plant):
    add = RangeCounts.add

    def add_in_memory(self, *change):
        add(self, *change)
        self._unsaved.clear()

    plant(RangeCounts, "add", add_in_memory)


def count_the_past_as_the_present(plant):
    plant(Keys, "existed_before", lambda self, change: bool(change.version))


BUGS = {
    flush_keys_without_their_totals: (Counts, "counts|agreement"),
    count_the_past_as_the_present: (Counts, "counts"),
    count_without_telling_the_transaction: (Interactive, "serializability"),
    charge_only_for_what_is_returned: (Churn, "bounded work"),
    charge_for_the_overlay: (Churn, "agreement|bounded work"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    workload, promise = BUGS[bug]
    bug(monkeypatch.setattr)
    monkeypatch.setattr("tests.simulation.run._choose_workloads", lambda random: [workload(random)])
    # A node that has applied something differently may notice before the referee does.
    with pytest.raises((Violation, Diverged), match=f"^({promise}):|data differs"):
        for seed in seeds_for(bug, 200):
            run_seed(seed)
