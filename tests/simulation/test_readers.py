"""A token that may only read some keys cannot keep their writers waiting for more than 2 s."""

from hashlib import sha256

import pytest

from kvstore.api.operations import Command, CreateToken, Permit, Range, SeedToken, Txn
from kvstore.metrics.measures import Histogram
from kvstore.state.access import AccessToken, id_of
from kvstore.state.spans import SpanIndex
from kvstore.transactions import readers
from kvstore.transactions.calls import Abort, Continue, TransactionId, TransactionStep
from kvstore.transactions.locks import Hold, LockTable, Owner, Request
from tests.simulation.scripting import Asked, Tx, append, ask, read, scan, under, write
from tests.simulation.story import cluster

GRANTS = {
    "reader": [Permit(b"", False)],
    "neighbour": [Permit(b"", False), Permit(b"other/", True), Permit(b"config/own/", True)],
    "writer": [Permit(b"", False), Permit(b"", True)],
    "appender": [Permit(b"config/", True)],
}
HASHES = {name: sha256(name.encode()).digest() for name in ("admin", *GRANTS)}
TOKENS = {name: id_of(hashed) for name, hashed in HASHES.items()}


@pytest.fixture
def node():
    _, node = cluster(1)
    assert send(node, SeedToken(HASHES["admin"])).reply.status == 200
    for name, permits in GRANTS.items():
        assert send(node, CreateToken(HASHES[name], name, False, permits)).ok
    return node


def send(node, action):
    token = 0 if isinstance(action, SeedToken) else TOKENS["admin"]
    return Asked(node, node.write(Command(action), 20_000, token))


def begin(node, who, mode, *operations, **options):
    return Tx(node, mode, *operations, token=TOKENS[who], idle_timeout_ms=200_000, **options)


def step(transaction, *operations, timeout_ms=20_000):
    work = TransactionStep(transaction.node.sim.random.getrandbits(30), Txn([], list(operations)))
    call = Continue(TransactionId.parse(transaction.id), work, transaction.last_call.token)
    return ask(transaction.node, call, timeout_ms)


def ms_until_answered(node, asked):
    began_ms = node.sim.scheduler.now_ms
    assert asked.in_the_end().ok
    return node.sim.scheduler.now_ms - began_ms


@pytest.mark.parametrize("who", ["reader", "neighbour"])
@pytest.mark.parametrize(
    ("mode", "operations", "options"),
    [
        ("2pl", [], {"shared": [under("config/")]}),
        ("2pl", [read("config/a")], {}),
        ("timestamp", [scan("config/")], {}),
    ],
)
def test_a_mere_reader_is_aborted_once_a_writer_has_waited(node, who, mode, operations, options):
    holder = begin(node, who, mode, *operations, **options)
    node.sim.run_for(5000)
    assert 1900 < ms_until_answered(node, send(node, write("config/a"))) < 2200
    assert step(holder).says("its token may not write 'config/a'")


@pytest.mark.parametrize("who", ["neighbour", "writer", "admin"])
def test_a_holder_that_may_write_the_key_keeps_its_lock(node, who):
    holder = begin(node, who, "2pl", shared=[under("config/")])
    put = send(node, write("config/own/a"))
    node.sim.run_for(5000)
    assert put.waits and step(holder).ok


def test_a_mere_reader_cannot_hold_a_writer_up_from_the_queue(node):
    begin(node, "writer", "2pl", write("other/a"))
    assert begin(node, "reader", "2pl", shared=[under("")]).began.waits
    assert ms_until_answered(node, send(node, write("config/a"))) < 2200


def test_a_writer_waits_two_seconds_in_all_for_a_relay_of_readers(node):
    first, second = (begin(node, "reader", "2pl", read(key)) for key in "ab")
    writer = begin(node, "writer", "2pl")
    waiting = step(writer, write("a"))
    node.sim.run_for(1500)
    ask(node, Abort(TransactionId.parse(first.id), TOKENS["reader"]))
    assert waiting.in_the_end().ok
    assert ms_until_answered(node, step(writer, write("b"))) < 700
    assert step(second).code == "conflict"


def test_writers_that_give_up_and_come_back_wait_two_seconds_in_all(node):
    begin(node, "reader", "2pl", read("a"))
    attempts = [
        step(begin(node, "writer", "2pl"), write("a"), timeout_ms=900).in_the_end().reply.status
        for _ in range(3)
    ]
    assert attempts == [409, 409, 200]


def test_a_conflict_names_no_key_that_the_token_may_not_read(node):
    appender = begin(node, "appender", "timestamp")
    assert send(node, write("config/1secret")).ok
    commit = TransactionStep(1, Txn([], [append("config/")]), commit=True)
    refused = ask(node, Continue(TransactionId.parse(appender.id), commit, TOKENS["appender"]))
    assert refused.code == "conflict" and b"secret" not in refused.reply.body


def test_a_queued_reader_that_a_writer_passes_is_not_aborted(node):
    first, second = (begin(node, "writer", "2pl", write(key)) for key in "xy")
    reading = step(begin(node, "reader", "2pl"), scan(""))
    writing = step(first, write("y"))
    node.sim.run_for(2500)
    assert reading.waits and writing.waits and step(second).ok


def token_with(*permits):
    return AccessToken(b"hash", "name", False, list(permits), 0)


def ask_for(locks, wants):
    owner = Owner(0)
    locks.acquire(Request(owner, wants, False, lambda: None))
    return owner


def test_grants_that_touch_make_a_writer_of_the_whole_range():
    locks = LockTable(lambda: 0, Histogram())
    holder = ask_for(locks, {Range(b"a", b"c"): Hold.SHARED})
    ask_for(locks, {Range(b"a", b"c"): Hold.EXCLUSIVE})
    a, b = Permit(b"a", True), Permit(b"b", True)
    assert readers.overdue(locks, [(holder, token_with(a, b))], 0, 9000) == {}
    assert readers.overdue(locks, [(holder, token_with(a))], 0, 9000) == {holder: Range(b"b", b"c")}


@pytest.mark.parametrize("readers_first", [True, False])
def test_the_sweep_does_not_look_at_each_pair_of_reader_and_writer(readers_first, monkeypatch):
    locks, everything = LockTable(lambda: 0, Histogram()), {under("config/"): Hold.SHARED}
    ask_for(locks, {under("config/"): Hold.SHARED if readers_first else Hold.EXCLUSIVE})
    early = [ask_for(locks, everything) for _ in range(200 * readers_first)]
    for number in range(200):
        ask_for(locks, {b"config/%d/%d" % (number, key): Hold.EXCLUSIVE for key in range(5)})
    late = [ask_for(locks, everything) for _ in range(200)]
    seen, overlapping = [], SpanIndex.overlapping
    monkeypatch.setattr(
        SpanIndex, "overlapping", lambda *call: (seen.append(it) or it for it in overlapping(*call))
    )
    owners = [(owner, token_with()) for owner in early + late]
    assert set(readers.overdue(locks, owners, 0, 9000)) == set(early)
    assert len(seen) <= 1000
