"""The workloads for watches, leases and locks catch bugs that are planted here."""

import pytest
from msgspec.structs import replace

from kvstore.node.maintenance import Maintenance
from kvstore.state import history, leases, locks
from kvstore.state.reader import Reader
from kvstore.watches import replay
from kvstore.watches.history_index import HistoryIndex
from kvstore.watches.hub import Hub
from kvstore.watches.watched_spans import WatchedSpans
from tests.simulation import run
from tests.simulation.known_seeds import seeds_for
from tests.simulation.referee import Violation
from tests.simulation.workloads.leases import Leases
from tests.simulation.workloads.locks import Locks
from tests.simulation.workloads.watches import Watches

SEEDS_MAX = 50


def forget_how_far_a_full_watcher_has_come(plant):
    def send(self, watcher, message):
        watcher.offer(message)
        if watcher.paused:
            self._fall_behind(watcher)

    plant(Hub, "_send", send)


def resume_one_record_late(plant):
    serial_at = history.serial_at
    plant(history, "serial_at", lambda keys, at: min(serial_at(keys, at) + 1, keys.counters.serial))


def search_one_record_further_than_the_index_has_read(plant):
    search = HistoryIndex.search

    def overreach(self, keys, span, after, newest):
        found, end, work = search(self, keys, span, after, newest)
        return found, min(end + 1, newest), work

    plant(HistoryIndex, "search", overreach)


def skip_changes_if_the_newest_is_unwatched(plant):
    has_any = WatchedSpans.has_any
    plant(WatchedSpans, "has_any", lambda self, keys: has_any(self, [keys[-1]]))


def take_the_initial_entries_from_the_present(plant):
    plant(replay, "Reader", lambda state, _, budget: Reader(state, state.revision, budget))


def answer_a_renewal_but_keep_the_deadline(plant):
    plant(leases.Leases, "renew", lambda self, lease_id, from_ms: self.get(lease_id))


def never_look_for_leases_to_end(plant):
    plant(Maintenance, "_expiry", lambda self, state: None)


def let_a_shared_claim_join_an_exclusive_holder(plant):
    decode = locks._decode_lock
    plant(locks, "_decode_lock", lambda row: replace(decode(row), shared=True))


def accept_any_fence(plant):
    plant(Reader, "holds", lambda self, fence: True)


def let_a_shared_claim_pass_the_queue(plant):
    acquire = locks.Locks.acquire

    def barge(self, request, time_ms, *caller):
        claim, lock = acquire(self, request, time_ms, *caller), self.lock(request.name)
        if claim.give_up_ms and claim.shared and lock.shared:
            self._stop_waiting(lock, claim)
            self._grant(lock, claim, time_ms)
            self._locks.rows[request.name] = locks._encode(lock)
        return claim

    plant(locks.Locks, "acquire", barge)


def leave_a_dropped_claim_in_its_lease(plant):
    drop = locks.Locks.drop

    def leak(self, name, fence):
        if claim := self.claim(name, fence):
            at = locks._pair(claim.lease, self.lock(name).id)
            row = self._by_lease.get(at)
            drop(self, name, fence)
            self._by_lease.rows[at] = row
        return bool(claim)

    plant(locks.Locks, "drop", leak)


BUGS = {
    forget_how_far_a_full_watcher_has_come: (Watches, "exact watches"),
    resume_one_record_late: (Watches, "exact watches"),
    search_one_record_further_than_the_index_has_read: (Watches, "exact watches"),
    skip_changes_if_the_newest_is_unwatched: (Watches, "exact watches"),
    take_the_initial_entries_from_the_present: (Watches, "exact watches"),
    answer_a_renewal_but_keep_the_deadline: (Leases, "no early end"),
    never_look_for_leases_to_end: (Leases, "leases end"),
    let_a_shared_claim_join_an_exclusive_holder: (Locks, "exclusion"),
    accept_any_fence: (Locks, "rising fences"),
    let_a_shared_claim_pass_the_queue: (Locks, "first come, first served"),
    leave_a_dropped_claim_in_its_lease: (Locks, "true indexes"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    workload, promise = BUGS[bug]
    monkeypatch.setattr(run, "_choose_workloads", lambda random: [workload(random)])
    bug(monkeypatch.setattr)
    for seed in seeds_for(bug, SEEDS_MAX):
        try:
            run.run_seed(seed)
        except Violation as violation:  # A bug may break another promise first.
            if str(violation).startswith(f"{promise}:"):
                return
    pytest.fail(f"no seed broke {promise}")
