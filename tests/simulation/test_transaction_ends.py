"""How interactive transactions end: repeats, time limits, bounds, and the loss of a primary."""

import pytest

from kvstore.api import limits
from kvstore.api.operations import Add, Command, DeleteRange, Txn
from kvstore.state.outcomes import RETENTION_MS
from kvstore.transactions import finished, timestamp_cache
from kvstore_cluster.timers import Timers
from kvstore_cluster.waiting import Failure
from tests.simulation.scripting import (
    LOCKING,
    MODES,
    Asked,
    Tx,
    append,
    ask,
    count_open,
    plain,
    read,
    scan,
    stored,
    under,
    write,
)
from tests.simulation.story import cluster, send_get

COUNT = Add(b"n", 1)


@pytest.fixture
def node():
    return cluster(1)[1]


@pytest.mark.parametrize("mode", MODES)
def test_a_repeated_begin_or_step_gets_the_earlier_results(mode):
    _, one, two, three = cluster()
    transaction = Tx(one, mode, COUNT)
    assert transaction.repeat(at=two).ok == transaction.began.ok
    assert transaction.do(COUNT).values == transaction.repeat(at=three).values == [2]
    assert transaction.commit().ok and stored(one) == {"n": 2}


@pytest.mark.parametrize("fail_over", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_a_commit_whose_reply_is_lost_takes_effect_once(mode, fail_over):
    sim, one, two, three = cluster()
    transaction = Tx(one, mode, COUNT)
    with sim.network.drop(lambda packet: packet.kind == "PrimaryReply"):
        assert transaction.commit(COUNT, timeout_ms=1000).in_the_end().reply is Failure.UNKNOWN
    if fail_over:
        three.kill()
    again = transaction.repeat(at=two).in_the_end()
    assert (again.values, again.reply.replayed) == ([2], True)
    assert transaction.abort().ok == {"aborted": False, "committed": True}
    assert stored(one) == {"n": 2}


def test_a_large_reply_is_given_again_by_other_nodes_without_being_stored():
    _, one, two, three = cluster()
    keyed = Command(Txn([], [COUNT] * 3000), b"once")
    written = Asked(one, one.write(keyed)).in_the_end().ok
    transaction = Tx(one, "optimistic", write("a"), COUNT)
    committed = transaction.commit(read("a"), *[COUNT] * 3000).in_the_end().ok
    assert transaction.repeat(at=two).in_the_end().ok == committed
    three.kill()
    assert transaction.repeat(at=two).in_the_end().ok == committed
    assert Asked(two, two.write(keyed)).in_the_end().ok == written
    assert transaction.abort().ok == {"aborted": False, "committed": True}
    assert stored(one) == {"a": 1, "n": 6001}
    assert one.node.state.outcomes.counters.size < 2000


def test_a_node_too_far_behind_to_rebuild_a_reply_never_says_that_nothing_was_applied(monkeypatch):
    monkeypatch.setattr(finished, "_BYTES_MAX", 0)  # As after a failover, only the receipt is left.
    sim, one, two, _ = cluster()
    transaction, lost = Tx(one, "optimistic", COUNT), []

    def is_lost(packet):
        if packet.kind == "PrimaryReply" and not lost:  # So the node sends the commit again.
            lost.append(packet)
            return True
        return packet.kind == "Append" and packet.receiver == one.id

    with sim.network.drop(is_lost):
        commit = transaction.commit(*[COUNT] * 3000, timeout_ms=5000).in_the_end()
    assert commit.reply is Failure.UNKNOWN
    assert transaction.repeat(at=two).in_the_end().values[-1] == 3001
    assert stored(two) == {"n": 3001}


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_a_commit_that_is_cut_off_is_lost_only_if_it_never_applies(mode, copied):
    sim, one, _, three = cluster()
    transaction = Tx(three, mode, COUNT)
    with sim.network.drop(lambda packet: packet.kind == ("Ack" if copied else "Append")):
        assert (first := transaction.commit()).waits
    with sim.network.isolate(three.id):
        again = transaction.repeat(at=one).in_the_end()
    assert again.ok if copied else again.code == "transaction_lost"
    assert first.in_the_end().json == again.json
    sim.settle()
    assert stored(three) == ({"n": 1} if copied else {})
    assert plain(three, COUNT).values == [2 if copied else 1]


def test_a_new_primary_that_cannot_yet_tell_does_not_say_that_nothing_was_changed():
    sim, one, two, three = cluster(timers=Timers(waiters_max=1))
    transaction = Tx(two, "2pl", COUNT)
    with sim.network.drop(lambda packet: packet.kind in ("PrimaryReply", "Ack")):
        commit = transaction.commit()
        three.kill()
        send_get(two, b"takes the only place in the queue for a barrier")
        assert commit.in_the_end().code == "outcome_unknown"
    sim.run_for(1000)
    assert transaction.repeat().ok and stored(one) == {"n": 1}


def test_a_commit_is_forgotten_rather_than_called_lost(node):
    transaction = Tx(node, "2pl", COUNT)
    assert transaction.commit().ok
    node.clock.monotonic_offset_ms += RETENTION_MS + 1000
    assert plain(node, write("moves the log's time")).ok
    node.sim.run_for(5000)
    node.kill()
    node.start()
    assert transaction.repeat().in_the_end().code == "outcome_unknown"


def test_a_commit_is_not_mistaken_for_a_running_step_of_the_same_number(node):
    Tx(node, "2pl", write("a"))
    transaction = Tx(node, "2pl")
    assert transaction.do(read("a"), number=7).waits
    assert transaction.commit(write("b"), number=7).code == "invalid_request"


def test_a_late_copy_of_a_begin_does_not_take_its_locks_again(node):
    transaction = Tx(node, "2pl", write("a"))
    begin = transaction.last_call
    assert transaction.commit().ok
    ask(node, begin)
    assert count_open(node) == 0


def test_an_abort_ends_a_commit_that_waits_but_not_one_that_is_sequenced():
    sim, one, *_ = cluster()
    reader, waiting = Tx(one, "timestamp", read("a")), Tx(one, "2pl", write("a"))
    commit = waiting.commit()
    assert waiting.abort().ok["aborted"] and commit.code == "conflict"
    with sim.network.hold(lambda packet: packet.kind == "Append"):
        commit, abort = reader.commit(write("b")), reader.abort()
        assert abort.waits
    assert commit.ok and abort.ok == {"aborted": False, "committed": True}
    assert stored(one) == {"b": 1}


@pytest.mark.parametrize("mode", MODES)
def test_a_failover_loses_open_transactions_and_frees_their_locks(mode):
    _, one, _, three = cluster()
    transaction = Tx(one, mode, write("a", 1))
    waiting = plain(one, write("a", 2))
    three.kill()
    assert transaction.do(read("a")).in_the_end().code == "transaction_lost"
    assert transaction.commit().code == "transaction_lost"
    assert waiting.in_the_end().ok and stored(one) == {"a": 2}


@pytest.mark.parametrize("mode", LOCKING)
def test_a_deposed_primary_does_not_commit_reads_on_the_strength_of_its_locks(mode):
    sim, _, two, three = cluster()
    reader = Tx(three, mode, read("a"))
    with sim.network.isolate(three.id):
        three.process.pause()
        sim.run_until(lambda: sim.primary is two)
        assert plain(two, write("a")).in_the_end().ok
        three.process.resume()
        assert (commit := reader.commit()).waits
    assert commit.in_the_end().code == "transaction_lost"


@pytest.mark.parametrize("mode", MODES)
def test_a_planned_hand_over_lets_open_transactions_finish(mode):
    sim, one, two, three = cluster()
    transaction = Tx(one, mode, COUNT)
    three.shut_down()
    sim.run_for(2 * sim.timers.timeout_ms)
    newcomer = Tx(one, mode, COUNT)
    assert sim.primary is three and newcomer.began.waits
    assert transaction.commit().ok
    assert newcomer.began.in_the_end().values == [2] and sim.primary is two
    assert newcomer.commit().ok


@pytest.mark.parametrize(
    ("options", "awaited", "ends_ms", "words"),
    [
        ({}, False, 10_000, "idle for more than 10 s"),
        ({}, True, 2000, "idle for more than 2 s while others waited"),
        ({"idle_timeout_ms": 3000}, True, 3000, "idle for more than 3 s"),
        ({"timeout_ms": 500}, False, 500, "open for more than 0.5 s"),
    ],
)
def test_an_abandoned_transaction_ends_and_frees_its_locks(node, options, awaited, ends_ms, words):
    transaction = Tx(node, "2pl", write("a"), **options)
    waiting = plain(node, write("a" if awaited else "b"))
    node.sim.run_for(ends_ms - 100)
    assert count_open(node) == 1
    node.sim.run_for(200)
    assert waiting.ok and count_open(node) == 0
    assert transaction.commit().code == "conflict" and transaction.repeat().says(words)


def test_a_busy_transaction_ends_at_its_age(node):
    transaction = Tx(node, "optimistic")
    for _ in range(6):
        node.sim.run_for(9000)
        assert transaction.do(read("a")).ok
    node.sim.run_for(7000)
    assert transaction.commit().says("open for more than 60 s")


def test_a_step_that_runs_out_of_time_names_whom_it_waited_for(node):
    holder, waiter = Tx(node, "2pl", write("a")), Tx(node, "2pl")
    assert waiter.do(read("a"), timeout_ms=1000).in_the_end().loss == ("conflict", "a", holder.id)


@pytest.mark.parametrize(("limit", "most"), [("TRANSACTIONS_MAX", 2), ("OPEN_BYTES_MAX", 1000)])
def test_no_more_begin_while_too_much_is_open(node, monkeypatch, limit, most):
    monkeypatch.setattr(limits, limit, most)
    first, _, third = [Tx(node, "optimistic") for _ in range(3)]
    assert third.began.code == "overloaded"
    assert first.abort().ok and third.repeat().ok


@pytest.mark.parametrize(
    ("limit", "most", "operation"),
    [
        ("TRANSACTION_WRITES_MAX", 3, write),
        ("TRANSACTION_RANGES_MAX", 3, scan),
        ("TRANSACTION_RANGES_MAX", 3, append),
        ("TRANSACTION_BYTES_MAX", 2700, write),
    ],
)
def test_a_transaction_that_grows_too_large_is_aborted(node, monkeypatch, limit, most, operation):
    monkeypatch.setattr(limits, limit, most)
    transaction = Tx(node, "2pl")
    assert all(transaction.do(operation(key)).ok for key in "abc")
    assert transaction.do(operation("d")).code == "too_large"
    assert count_open(node) == 0 and stored(node) == {}


def test_what_a_small_step_makes_the_primary_hold_counts_as_open(node, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_BYTES_MAX", 100_000)
    assert plain(node, *[write(f"{n % 2}/{n}") for n in range(600)]).ok
    first, second = Tx(node, "optimistic"), Tx(node, "optimistic")
    assert first.do(DeleteRange(under("0/"))).ok
    assert (third := Tx(node, "optimistic")).began.code == "overloaded"
    assert second.do(DeleteRange(under("1/"))).says("memory is short")
    assert first.commit().ok and third.repeat().ok


def test_the_locks_that_a_step_waits_for_count_as_open(node, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_BYTES_MAX", 100_000)
    holder = Tx(node, "2pl", write("k0"))
    assert Tx(node, "2pl", *[write(f"k{n}") for n in range(200)]).began.waits
    assert Tx(node, "optimistic").began.code == "overloaded"
    assert holder.abort().ok


def test_timestamps_are_bounded_at_the_cost_of_the_oldest_transaction(node, monkeypatch):
    monkeypatch.setattr(timestamp_cache, "STAMPS_MAX", 1500)
    old = Tx(node, "timestamp")
    assert plain(node, *[write(f"k{n}") for n in range(1500)]).ok
    young = Tx(node, "timestamp")
    node.sim.run_for(100)
    assert old.commit().says("too many keys") and young.commit(write("k1")).ok


def test_long_keys_count_for_more_toward_that_limit(node, monkeypatch):
    monkeypatch.setattr(timestamp_cache, "STAMPS_MAX", 1500)
    old = Tx(node, "timestamp")
    assert plain(node, *[write(f"{n:4096}") for n in range(300)]).ok
    node.sim.run_for(100)
    assert old.commit().says("too many keys")


def test_a_waiting_write_goes_on_when_the_last_transaction_ends_on_a_full_slice(node, monkeypatch):
    holder = Tx(node, "2pl", read("a"))
    waiting = plain(node, write("a"))
    monkeypatch.setattr("kvstore.transactions.coordinator.SLICE", 8)
    assert holder.commit().ok and waiting.ok
