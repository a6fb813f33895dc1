"""On a slow link nothing is sent twice, and bulk data holds up little else."""

from dataclasses import replace

import pytest

from kvstore.api.limits import MIB
from kvstore.api.operations import Command, Joined, Put, ValueType
from kvstore.sessions.state import Write
from kvstore.sessions.writers import Written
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


def test_a_small_session_put_waits_for_one_large_one_at_most():
    sim, one, *_ = far_apart()
    bulk = session_puts(one, [LARGEST] * 3)
    slowest_ms = slowest_meanwhile(sim, bulk, lambda: one.write_session(Write(CART + b"k", b"v")))
    assert slowest_ms < 1.2 * len(LARGEST) / BYTES_PER_MS
    assert all(each.result.copies > 1 for each in bulk)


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
    session_puts(one, [b"v" * 900_000])
    sim.run_for(10)
    session_puts(one, [LARGEST])
    sim.run_for(100)
    assert sim.wait(take(two)).sessions.versions(CART + b"0")
    settle(sim)
    assert sim.network.sent["Marker"] == 6
    assert most_sent(sim) < 1.1 * (900_000 + len(LARGEST))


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
