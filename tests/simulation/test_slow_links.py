"""On a slow link nothing is sent twice, and bulk data holds up little else."""

from dataclasses import replace
from functools import partial

import pytest

from kvstore.api.limits import MIB
from kvstore.api.operations import Command, Joined, Put, Txn, ValueType
from kvstore.sessions.state import Write
from kvstore.sessions.writers import Written
from kvstore.transactions.calls import Begin, Mode, TransactionStep
from kvstore_cluster.waiting import Failure
from tests.simulation.scripting import Tx, read, write
from tests.simulation.story import FORGETFUL, cluster, get, put, send_get, send_put
from tests.simulation.test_sessions import CART, settle
from tests.simulation.workloads.checkpoints import take

ROUND_TRIP_MS, BYTES_PER_MS = 60, 2500  # 20 Mbit/s.
LARGEST = b"v" * 4 * MIB
LONG_MS = 30_000


def far_apart(size=3, **options):
    sim, *nodes = cluster(size, **options)
    slow_down(sim)
    return sim, *nodes


def slow_down(sim):
    sim.network.transit_ms = lambda *_: ROUND_TRIP_MS / 2
    sim.network.bytes_per_ms = lambda *_: BYTES_PER_MS
    sim.run_for(500)
    sim.network.sent_bytes.clear()


def most_sent(sim):
    """To any one node, by all the others."""
    sent = sim.network.sent_bytes
    return max(sum(sent[one.id, other.id] for one in sim) for other in sim)


def slowest_meanwhile(sim, bulk, *requests):
    """Repeat each request until the bulk ones are answered. All must succeed, in one epoch."""
    epoch, times_ms = sim.primary.epoch, []

    async def repeat(request):
        while not all(each.done for each in bulk):
            began_ms = sim.scheduler.now_ms
            assert not isinstance(reply := await request(), Failure), reply
            times_ms.append(sim.scheduler.now_ms - began_ms)
            await sim.sleep(100)

    for task in [sim.spawn(repeat(request)) for request in requests]:
        sim.wait(task)
    assert [each.result for each in bulk if isinstance(each.result, Failure)] == []
    assert {node.epoch for node in sim} == {epoch}
    return max(times_ms)


def puts_and_gets(*nodes):
    puts = [lambda node=node: send_put(node, b"small", b"v") for node in nodes]
    return puts + [lambda node=node: send_get(node, b"small") for node in nodes]


def session_puts(node, values):
    writes = [Write(CART + b"%d" % n, value) for n, value in enumerate(values)]
    return [node.write_session(each, LONG_MS) for each in writes]


@pytest.mark.parametrize("origin", [1, 3], ids=["replica", "primary"])
def test_many_medium_puts_all_succeed_and_small_requests_pass_them(origin):
    sim, one, two, three = far_apart()

    async def client(number):
        for _ in range(2):
            reply = await send_put(sim.servers[origin], b"%d" % number, b"v" * 100_000)
            assert not isinstance(reply, Failure), reply

    clients = [sim.spawn(client(number)) for number in range(64)]
    assert slowest_meanwhile(sim, clients, *puts_and_gets(one, two, three)) < 700
    assert most_sent(sim) < 1.1 * 128 * 100_000


@pytest.mark.parametrize("size", [3, 5])
def test_small_requests_pass_the_largest_puts(size):
    sim, one, *_, primary = far_apart(size)
    bulk = [send_put(node, b"k", LARGEST, timeout_ms=LONG_MS) for node in (one, primary, primary)]
    slowest_ms = slowest_meanwhile(sim, bulk, *puts_and_gets(one, primary))
    assert slowest_ms < 700
    assert most_sent(sim) < 1.1 * 3 * len(LARGEST)


@pytest.mark.parametrize("origin", [1, 3], ids=["replica", "primary"])
def test_large_session_puts_are_sent_once_and_hold_up_no_put_or_get(origin):
    sim, one, _, three = far_apart()
    bulk = session_puts(sim.servers[origin], [LARGEST] * 3)
    assert slowest_meanwhile(sim, bulk, *puts_and_gets(one, three)) < 400
    assert all(each.result.copies > 1 for each in bulk)
    settle(sim)
    assert most_sent(sim) < 1.1 * 3 * len(LARGEST)


@pytest.mark.parametrize("values", [[LARGEST] * 2, [b"v" * 100_000] * 40], ids=["large", "medium"])
def test_small_session_puts_pass_large_ones(values):
    sim, one, two, _ = far_apart()
    bulk = session_puts(one, values)
    small = [partial(node.write_session, Write(CART + b"k", b"v")) for node in (one, two)]
    assert slowest_meanwhile(sim, bulk, *small) < 300
    assert all(each.result.copies > 1 for each in bulk)
    settle(sim)
    assert most_sent(sim) < 1.1 * sum(map(len, values))


def test_a_large_session_put_waits_only_for_the_quickest_peer():
    sim, one, *_ = far_apart()
    sim.network.bytes_per_ms = lambda *link: BYTES_PER_MS / (8 if link == (1, 3) else 1)
    began_ms = sim.scheduler.now_ms
    assert sim.wait(*session_puts(one, [b"v" * MIB])).copies == 2
    assert sim.scheduler.now_ms - began_ms < 2 * MIB / BYTES_PER_MS
    settle(sim)
    assert most_sent(sim) < 1.1 * MIB


def test_a_session_put_whose_preload_is_lost_arrives_whole():
    sim, one, two, _ = cluster()
    with sim.network.drop(lambda packet: packet.kind == "Fragment"):
        [written] = session_puts(one, [value := b"v" * 200_000])
        sim.run_for(100)
    assert not written.done and sim.wait(written).copies > 1
    settle(sim)
    [version] = two.node.session_apply_loop.state.versions(CART + b"0")
    assert version.value == value


def test_session_puts_that_wait_for_their_causes_are_not_sent_again():
    sim, one, two, _ = far_apart()
    sim.network.bytes_per_ms = lambda *link: BYTES_PER_MS / (8 if link == (1, 3) else 1)
    for node in one, two:
        sim.wait(*session_puts(node, [b"v" * MIB]))
    settle(sim)
    assert most_sent(sim) < 1.1 * 2 * MIB


def test_one_node_relays_what_a_dead_one_wrote():
    sim, one, *_, five = far_apart(5)
    with sim.network.isolate(two := 2):
        assert isinstance(sim.wait(*session_puts(one, [LARGEST])), Written)
        sim.run_for(500)
        one.kill()
        sim.network.sent_bytes.clear()
    sim.run_until(lambda: sim.servers[two].member.causal.vector == five.member.causal.vector)
    assert most_sent(sim) < 1.1 * len(LARGEST)


def test_a_backup_waits_for_session_puts_and_does_not_repeat_them():
    sim, one, two, _ = far_apart()
    sim.network.bytes_per_ms = lambda *link: BYTES_PER_MS / (8 if link == (1, 2) else 1)
    assert sim.wait(*session_puts(one, [b"v" * MIB])).copies == 2
    assert sim.wait(take(two)).sessions.versions(CART + b"0")
    settle(sim)
    assert sim.network.sent["Marker"] == 6
    assert most_sent(sim) < 1.1 * MIB


def test_a_large_step_and_a_large_reply_each_cross_once():
    sim, one, _, three = cluster()
    put(three, b"large", LARGEST)
    slow_down(sim)
    holder = Tx(three, "2pl", write("k"), idle_timeout_ms=60_000)
    waiting = Tx(one, "2pl", Put(b"k", LARGEST, ValueType.TEXT), read("large"))
    sim.run_for(3000)
    assert holder.abort().ok and waiting.began.in_the_end().ok
    sim.run_for(3000)
    assert len(LARGEST) < sim.network.sent_bytes[3, 1] and most_sent(sim) < 1.1 * len(LARGEST)


def test_small_requests_pass_a_large_commit():
    sim, one, _, three = far_apart()
    transaction = Tx(three, "optimistic", Put(b"k", LARGEST, ValueType.TEXT))
    transaction.began.in_the_end()
    commit = transaction.commit()
    assert slowest_meanwhile(sim, [commit._future], *puts_and_gets(one, three)) < 700
    assert commit.ok and get(one, b"k") == LARGEST and most_sent(sim) < 1.1 * len(LARGEST)


def begin(node, operation, timeout_ms):
    step = TransactionStep(0, Txn([], [operation]))
    return node.call(Begin(node.sim.random.getrandbits(63), Mode.OPTIMISTIC, step), timeout_ms)


def test_small_requests_pass_many_medium_commits():
    sim, one, _, three = far_apart()
    puts = [Put(b"%d" % n, b"v" * 200_000, ValueType.TEXT) for n in range(20)]
    transactions = [Tx(three, "optimistic", each) for each in puts]
    for each in transactions:
        each.began.in_the_end()
    commits = [each.commit() for each in transactions]
    futures = [each._future for each in commits]
    assert slowest_meanwhile(sim, futures, *puts_and_gets(one, three)) < 700
    assert all(each.ok for each in commits)


def test_small_requests_pass_the_medium_puts_that_a_lock_had_held_back():
    sim, one, _, three = far_apart()
    holder = Tx(three, "2pl", write("k"))
    holder.began.in_the_end()
    bulk = []
    for _ in range(60):
        bulk.append(send_put(three, b"k", b"v" * 50_000, timeout_ms=LONG_MS))
        sim.run_for(30)
    holder.abort()
    assert slowest_meanwhile(sim, bulk, *puts_and_gets(one, three)) < 700


def test_a_medium_put_gets_through_while_small_ones_fill_the_link():
    sim, _, _, three = far_apart()

    async def client(number):
        while True:
            await send_put(three, b"%d" % number, b"v" * 4000)

    for number in range(400):
        sim.spawn(client(number))
    sim.run_for(800)
    assert not isinstance(sim.wait(send_put(three, b"k", b"v" * 20_000)), Failure)


@pytest.mark.parametrize(
    "operation", [Put(b"k", b"v" * MIB, ValueType.TEXT), read("large")], ids=["steps", "replies"]
)
def test_large_steps_and_replies_that_nobody_waits_for_leave_the_link_free(operation):
    sim, one, _, three = cluster()
    put(three, b"large", b"v" * MIB)
    slow_down(sim)
    given_up = [begin(one, operation, timeout_ms=1000) for _ in range(10)]
    assert sim.wait(given_up[-1]) is Failure.UNKNOWN
    assert sim.wait(begin(one, operation, timeout_ms=1000)).status < 300


def test_a_replica_that_acknowledges_nothing_is_sent_one_window_of_preloaded_entries():
    sim, one, _, three = cluster()
    first = one.member.log.tip.index
    with sim.network.hold(lambda packet: (packet.sender, packet.kind) == (one.id, "Ack")):
        for _ in range(8):
            put(three, b"k", b"v" * MIB)
        sim.run_for(100)
        assert one.member.log.tip.index - first == sim.timers.window_bytes_max // MIB
    assert len(get(one, b"k")) == MIB


def test_a_preloaded_command_that_the_primary_then_rewrites_is_sent_as_rewritten():
    sim, one, _, three = cluster()
    Tx(three, "2pl", write("held"))
    joined = Joined([Put(key, b"v" * MIB, ValueType.TEXT) for key in (b"held", b"free")], 1)
    sim.wait(one.write(Command(joined)))
    sim.settle()
    assert sim.network.sent["Fragment"] and get(one, b"held") is None and get(one, b"free")


def test_a_large_put_outlives_its_connection():
    sim, one, two, three = far_apart()
    reply = send_put(one, b"k", b"v" * MIB)
    for _ in range(2):
        sim.run_for(300)
        sim.network.reconnect(one.id, three.id)
    assert sim.wait(reply).status == 200 and len(get(two, b"k")) == MIB


def test_a_pause_in_which_nothing_is_lost_repeats_nothing():
    sim, one, _, _ = far_apart()
    reply = send_put(one, b"k", b"v" * MIB)
    sim.run_for(200)
    with sim.network.hold(lambda packet: 1 in packet[:2]):
        sim.run_for(1000)
    assert sim.wait(reply).status == 200
    assert most_sent(sim) < 1.2 * MIB


def test_a_node_that_is_out_of_touch_during_its_state_copy_needs_no_second_one():
    sim, one, _, three = cluster(storage=replace(FORGETFUL, log_bytes_max=MIB))

    def write_for(duration_ms):
        for _ in range(10):
            put(three, b"k", b"v")
            sim.run_for(duration_ms / 10)

    one.kill()
    write_for(1000)
    one.start()
    one.state_writer.pause()  # It has the primary's snapshot, and is slow to store it.
    write_for(500)
    with sim.network.isolate(one.id):
        write_for(3000)
    one.state_writer.resume()
    sim.settle()
    assert one.notes.count("copied the state") == 1


def test_a_state_copy_is_not_followed_by_the_entries_that_it_covers():
    sim, one, _, three = cluster(storage=replace(FORGETFUL, log_keep_bytes=MIB, log_bytes_max=MIB))
    one.kill()
    for _ in range(20):
        put(three, b"k", b"v" * 100_000)
    sim.run_for(500)
    sim.network.sent_bytes.clear()
    sim.start().settle().run_for(500)
    assert "copied the state" in one.notes and sim.network.sent_bytes[3, 1] < 100_000


def test_a_large_put_does_not_wait_for_a_voter_that_has_gone_silent():
    sim, one, two, three = cluster()
    two.cut_power()
    with sim.network.drop(lambda packet: packet.kind == "Ack"):  # So only node 2 is sent it early.
        sim.network.reconnect(one.id, three.id)
        sim.run_for(20)
        reply = send_put(three, b"k", b"v" * MIB)
        sim.run_for(20)
    assert sim.wait(reply) is not Failure.UNKNOWN and len(get(one, b"k")) == MIB
