"""Who waits and who aborts, in each mode and next to plain writes."""

import pytest

from kvstore.api.operations import KeyCondition
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.clocks.discipline import Discipline
from tests.simulation.scripting import (
    LOCKING,
    MODES,
    Tx,
    append,
    delete,
    plain,
    read,
    scan,
    stored,
    under,
    write,
)
from tests.simulation.story import cluster


@pytest.fixture
def node():
    return cluster()[1]


@pytest.mark.parametrize(
    ("held", "wanted", "waits"),
    [
        (read("a"), read("a"), False),
        (read("a"), write("a"), True),
        (write("a"), read("a"), True),
        (write("a"), write("a"), True),
        (write("a"), write("b"), False),
        (read("a", for_update=True), read("a"), True),
        (write("a"), read("a", revision=0), False),
        (scan("p/"), scan("p/q"), False),
        (scan("p/"), write("p/new"), True),
        (scan("p/"), write("p0"), False),
        (delete("p/1"), scan("p/"), True),
        (append("p/"), append("p/"), False),
    ],
)
def test_2pl_waits_for_a_lock_that_conflicts(node, held, wanted, waits):
    holder, other = Tx(node, "2pl", held), Tx(node, "2pl", wanted)
    assert other.began.waits == waits
    assert holder.commit().ok and other.commit().ok


def test_2pl_grants_in_order_so_readers_do_not_starve_a_writer(node):
    first = Tx(node, "2pl", read("a"))
    writer = Tx(node, "2pl", write("a", 1))
    plain_write = plain(node, write("a", 2))
    readers = [Tx(node, "2pl", read("a")) for _ in range(2)]
    assert first.commit().ok and writer.began.ok
    assert plain_write.waits and all(reader.began.waits for reader in readers)
    assert writer.commit().ok["revision"] < plain_write.ok["revision"]
    assert [reader.began.values for reader in readers] == [[2], [2]]


def test_an_upgrade_waits_for_other_readers_and_passes_those_who_wait_for_it(node):
    upgrader, reader = Tx(node, "2pl", read("a")), Tx(node, "2pl", read("a"))
    writer = Tx(node, "2pl", write("a"))
    assert (upgrade := upgrader.do(write("a"))).waits
    assert reader.commit().ok and upgrade.ok and writer.began.waits
    assert upgrader.commit().ok and writer.commit().ok


def test_locks_up_front_are_taken_all_at_once_so_they_cannot_deadlock(node):
    holder = Tx(node, "2pl", exclusive=[b"a"])
    one = Tx(node, "2pl", exclusive=[b"b", b"a"])
    other = Tx(node, "2pl", exclusive=[b"a", b"b"])
    assert holder.commit(write("b")).ok  # The waiters hold nothing yet.
    assert one.began.ok and other.began.waits
    assert one.commit(write("a"), write("b")).ok and other.commit(write("b"), write("a")).ok


@pytest.mark.parametrize("released", [b"a", under("a")])
def test_a_release_lets_a_writer_in_but_its_commit_comes_second(node, released):
    early = Tx(node, "2pl", read("a"), write("b"))
    late = Tx(node, "2pl", write("a"))
    assert late.began.waits
    assert early.do(release=[released]).ok and late.began.ok
    assert (commit := late.commit()).waits
    assert early.commit().ok["revision"] < commit.ok["revision"]


def test_a_key_that_was_never_read_is_released_outright(node):
    holder = Tx(node, "2pl", exclusive=[b"a", b"b"])
    assert (waiting := plain(node, write("a"))).waits
    assert holder.do(release=[b"a"]).ok and waiting.ok and holder.commit(write("b")).ok


@pytest.mark.parametrize(
    ("mode", "released", "then", "words"),
    [
        ("2pl", b"a", [read("c")], "after a release"),
        ("2pl", b"a", [write("a")], "after a release"),
        ("2pl", b"b", None, "was written"),
        ("2pl", under(""), None, "was written"),
        ("timestamp", b"a", None, "only a 2pl"),
        ("optimistic", b"a", None, "only a 2pl"),
    ],
)
def test_the_rules_of_the_shrinking_phase(node, mode, released, then, words):
    transaction = Tx(node, mode, read("a"), write("b"))
    refused = transaction.do(release=[released])
    refused = transaction.commit(*then) if then else refused
    assert refused.code == "invalid_request" and refused.says(words)
    assert stored(node) == {}


@pytest.mark.parametrize("closer", range(3))
def test_a_deadlock_is_broken_at_once_and_the_youngest_loses(node, closer):
    ring = [Tx(node, "2pl", write(f"k{n}")) for n in range(3)]
    order = sorted(range(3), key=lambda n: n == closer)
    steps = {n: ring[n].do(write(f"k{(n + 1) % 3}")) for n in order}
    assert steps[2].loss == ("deadlock", "k0", ring[0].id)
    assert steps[1].ok and ring[1].commit().ok and steps[0].ok and ring[0].commit().ok


def test_a_plain_write_that_needs_two_keys_lets_the_holder_of_one_take_the_other(node):
    holder = Tx(node, "2pl", write("a", 1))
    assert (both := plain(node, write("a", 2), write("b", 2))).waits
    assert holder.do(write("b", 1)).ok and holder.commit().ok and both.ok
    assert stored(node) == {"a": 2, "b": 2}


def test_a_plain_write_on_a_cycle_is_never_the_victim(node):
    old, young = Tx(node, "2pl", write("a")), Tx(node, "2pl", write("c"))
    both = plain(node, write("a"), write("b"))
    behind_it = young.do(write("b"))
    assert old.do(write("c")).ok
    assert behind_it.loss == ("deadlock", "b", None)
    assert old.commit().ok and both.ok


@pytest.mark.parametrize("on_commit", [False, True])
@pytest.mark.parametrize(
    ("younger", "older"),
    [
        (write("a"), read("a")),
        (write("a"), scan("")),
        (write("a"), write("a")),
        (read("a"), write("a")),
        (scan(""), write("a")),
    ],
)
def test_timestamp_ordering_aborts_the_one_that_comes_too_late(node, younger, older, on_commit):
    old, young = Tx(node, "timestamp"), Tx(node, "timestamp", younger)
    assert old.do(older, commit=on_commit).loss == ("conflict", "a", young.id)
    assert young.commit().ok


def test_a_timestamp_transaction_is_too_late_after_a_plain_write(node):
    old = Tx(node, "timestamp")
    assert plain(node, write("a")).ok
    assert old.do(read("a")).loss == ("conflict", "a", None)


@pytest.mark.parametrize(("end", "seen"), [(Tx.commit, 1), (Tx.abort, None)])
def test_a_timestamp_read_waits_for_an_older_pending_write(node, end, seen):
    old, young = Tx(node, "timestamp", write("a", 1)), Tx(node, "timestamp", read("a"))
    assert young.began.waits
    assert end(old).ok and young.began.values == [seen]


def test_a_younger_writer_passes_a_timestamp_reader_and_commits_after_it(node):
    old, young = Tx(node, "timestamp", read("a")), Tx(node, "timestamp", write("a"))
    assert (commit := young.commit()).waits
    assert old.do(read("a")).values == [None]
    assert old.commit(write("b")).ok["revision"] < commit.ok["revision"]


@pytest.mark.parametrize("mode", MODES)
def test_optimistic_blocks_nobody_and_is_told_who_won(node, mode):
    loser = Tx(node, "optimistic", read("a"), scan("p/"), write("b"))
    winner = Tx(node, mode, read("b"), write("b"), write("p/1"))
    assert winner.commit().ok
    assert loser.commit().loss == ("conflict", "p/1", winner.id)


def test_a_read_only_optimistic_transaction_keeps_its_snapshot_and_commits(node):
    revision = plain(node, write("a", 1), write("b", 1)).ok["revision"]
    reader = Tx(node, "optimistic", read("a"))
    assert plain(node, write("a", 2), delete("b"), write("c")).ok
    commit = reader.commit(scan(""))
    assert (commit.values, commit.ok["revision"]) == ([[(b"a", 1), (b"b", 1)]], revision)


@pytest.mark.parametrize("mode", LOCKING)
def test_writes_that_take_no_locks_wait_only_for_those_on_their_keys(node, mode):
    holder = Tx(node, mode, read("a"), scan("q/"))
    waiting = [
        plain(node, write("a")),
        plain(node, append("q/")),
        Tx(node, "optimistic", write("a")).commit(),
    ]
    assert plain(node, write("b")).ok
    assert all(asked.waits for asked in waiting)
    revision = holder.commit(write("c")).ok["revision"]
    assert all(asked.ok["revision"] > revision for asked in waiting)


@pytest.mark.parametrize("locks_are_in_use", [False, True])
@pytest.mark.parametrize("mode", LOCKING)
def test_a_read_waits_for_a_write_that_is_sequenced_and_not_yet_applied(mode, locks_are_in_use):
    sim, *_, three = cluster()
    if locks_are_in_use:
        Tx(three, "2pl")
    with sim.network.hold(lambda packet: packet.kind == "Append"):
        plain(three, write("a", 1))
        reader = Tx(three, mode, read("a"))
        assert reader.began.waits
    assert reader.began.values == [1] and reader.commit(write("b")).ok


@pytest.mark.parametrize("mode", MODES)
def test_a_false_condition_aborts_and_frees_the_locks(node, mode):
    transaction = Tx(node, mode, write("a"))
    assert transaction.do(conditions=[KeyCondition(b"b", exists=True)]).code == "condition_failed"
    assert transaction.commit().code == "condition_failed"
    assert plain(node, read("a"), write("a")).values == [None, None]


@pytest.mark.parametrize("mode", MODES)
def test_with_frozen_clocks_write_skew_still_has_one_winner(mode, monkeypatch):
    sim, one, two, three = cluster()
    frozen_ms, advance = three.member.context.clock_ms, Discipline.advance

    def stand_still(discipline):  # The cluster's clock would run on if only the wall clocks froze.
        advance(discipline)
        discipline._context.clock_ms = frozen_ms

    monkeypatch.setattr(Discipline, "advance", stand_still)
    sim.run_for(100)
    first = len(sim.referee.entries) + 1
    pair = [Tx(at, mode, read("x"), read("y")) for at in (one, two)]
    commits = [pair[0].commit(write("x")), pair[1].commit(write("y"))]
    assert sorted(commit.reply.status for commit in commits) == [200, 409]
    assert all(plain(at, write("z", at.id)).ok for at in sim)

    sim.settle()  # It compares the nodes' histories, which hold the timestamps.
    timestamps = [entry.hlc for index, entry in sim.referee.entries.items() if index >= first]
    assert {hybrid.wall_ms(stamp) for stamp in timestamps} == {int(frozen_ms)}
    assert len(timestamps) >= 4 and timestamps == sorted(set(timestamps))
