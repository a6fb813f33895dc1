"""Random runs catch the classic bugs. Each is planted here, and must break the right promise."""

import pytest

from kvstore_cluster.election import Bully
from kvstore_cluster.membership.peers import Evicted
from kvstore_cluster.membership.reconfiguration import Reconfiguration
from kvstore_cluster.total_order.follower import Follower
from kvstore_cluster.total_order.forwarder import Forwarder
from kvstore_cluster.total_order.read_index import ReadIndexRequests
from kvstore_cluster.total_order.replication import Replication
from kvstore_cluster.watermarks import Watermarks
from tests.simulation.known_seeds import seeds_for
from tests.simulation.referee import Violation
from tests.simulation.run import run_seed

SEEDS_MAX = 400


def acknowledge_before_fsync(plant):
    plant(Follower, "_safe_index", lambda self: self._matched)


def commit_an_older_epoch_by_counting(plant):
    plant(Replication, "_is_of_this_epoch", lambda self, index: True)


def promise_without_comparing_logs(plant):
    plant(Bully, "_is_up_to_date", lambda self, rank: True)


def read_without_a_barrier(plant):
    plant(ReadIndexRequests, "wait", lambda self, deadline_ms, waiter: waiter.set_result(None))


def resend_for_a_new_epoch_before_applying_an_entry_of_it(plant):
    resend = Forwarder.resend

    def resend_for_any_epoch(self, unanswered_ms=0):
        resend(self, unanswered_ms)
        epoch = self._context.log.hard_state.epoch
        self._to_send += [number for number, sent in self._commands.items() if sent.epoch < epoch]

    plant(Forwarder, "resend", resend_for_any_epoch)
    plant(Forwarder, "_may_go", lambda self, command, epoch: True)


def grow_with_flags_that_found(plant):
    plant(Reconfiguration, "_check_founders", lambda self, add: None)


def vote_with_a_disk_that_has_gone_back(plant):
    plant(Watermarks, "shows_rollback", lambda self, mark: False)


# How each failure begins. Where a bug breaks several promises, the seed decides which shows first.
BUGS = {
    vote_with_a_disk_that_has_gone_back: "(complete|one) primary:",
    grow_with_flags_that_found: "agreement:|safe commit:|.* but it has founded one alone",
    acknowledge_before_fsync: "safe commit:",
    commit_an_older_epoch_by_counting: "safe commit:",
    promise_without_comparing_logs: "complete primary:",
    read_without_a_barrier: "(linearizable reads|strictness):",
    resend_for_a_new_epoch_before_applying_an_entry_of_it: "exactly once:",
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    bug(monkeypatch.setattr)
    with pytest.raises((Violation, Evicted), match=f"^({BUGS[bug]})"):
        for seed in seeds_for(bug, SEEDS_MAX):
            run_seed(seed)
