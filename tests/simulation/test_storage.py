"""Crashes, power cuts and bad disks."""

from dataclasses import replace

import pytest

from kvstore.api.operations import Command, Get, Put, Txn, ValueType
from kvstore.state.budget import Budget
from kvstore.state.outcomes import RETENTION_MS
from kvstore.state.view import View
from kvstore.storage.errors import Damaged
from kvstore.storage.settings import StorageSettings
from kvstore_cluster.digests import Diverged
from kvstore_cluster.sim.disk import Disk
from kvstore_cluster.timers import Timers
from kvstore_cluster.waiting import Failure
from tests.simulation.story import FORGETFUL, add, cluster, get, put, said, send_add, send_put


@pytest.mark.parametrize("victim", [1, 3], ids=["replica", "primary"])
def test_a_crash_at_any_step_of_applying_and_flushing_skips_and_repeats_nothing(victim):
    for steps in range(120):  # Enough for a few writes, each with its flush and its log cut.
        sim, _, two, _ = cluster(storage=replace(FORGETFUL, flush_rows=1))

        async def count_to_five(node):
            return [(await send_add(node, b"count")).status for _ in range(5)]

        counting = sim.spawn(count_to_five(two))
        sim.scheduler.run_events(steps)
        sim.servers[victim].cut_power()
        sim.start()
        assert sim.wait(counting) == [200] * 5
        assert [get(node, b"count") for node in sim.settle()] == [b"5"] * 3


@pytest.mark.parametrize("size", [1, 3, 5])
def test_a_write_survives_a_power_cut_just_after_its_reply(size):
    sim, *nodes = cluster(size)
    for count in range(1, 11):
        assert add(nodes[count % size], b"count") == count
        for node in nodes:
            node.cut_power()
        sim.start()
    assert get(nodes[0], b"count") == b"10"


@pytest.mark.parametrize(("revision", "status"), [(1, 410), (1000, 400)], ids=["trimmed", "future"])
def test_a_transaction_that_reads_at_a_bad_revision_writes_nothing_anywhere(revision, status):
    sim, *nodes = cluster(storage=StorageSettings(history_ms=0))
    for _ in range(3):
        add(nodes[0], b"count")
    sim.run_for(2000)  # The history is trimmed.
    txn = Txn([], [Put(b"door", b"open", ValueType.TEXT), Get(b"count", revision)])
    assert [sim.wait(node.write(Command(txn))).status for node in nodes] == [status] * 3
    assert [get(node, b"door") for node in sim.settle()] == [None] * 3


def test_a_node_with_a_flipped_bit_in_its_log_says_so_and_stays_down():
    sim, one, two, three = cluster()
    for _ in range(20):
        add(one, b"count")
    one.cut_power()
    [(name, data)] = one.ordered.files.synced().items()
    middle = len(data) // 2
    one.ordered.files.write(name, middle, bytes([data[middle] ^ 1]))

    with pytest.raises(Damaged, match=f"{name} fails its checksum"):
        one.start()
    three.kill()
    three.start()
    assert add(two, b"count") == 21

    one.wipe()  # As the operator is advised to.
    sim.start().settle()
    assert get(one, b"count") == b"21"


@pytest.mark.parametrize("seed", range(20))
def test_all_nodes_recover_from_a_power_cut_in_the_middle_of_a_sync(seed):
    sim, one, *_ = cluster(
        seed=seed, storage=StorageSettings(segment_bytes=1 if seed % 2 else 1 << 20)
    )
    put(one, b"door", b"open")
    sim.settle()
    for node in sim:
        node.sync_ms_max = 50
        node.ordered.files.fuse = 1  # The next write goes through, and its sync does not.
    send_put(one, b"essay", b"many pages " * 100)
    sim.run_until(lambda: not any(node.up for node in sim))

    sim.start().settle()
    assert get(one, b"door") == b"open"
    assert get(one, b"essay") in (None, b"many pages " * 100)


@pytest.mark.parametrize("part", ["log_thread", "state_writer"])
def test_another_node_takes_over_from_a_primary_whose_disk_hangs(part):
    sim, one, two, three = cluster()
    getattr(three, part).pause()
    add(one, b"count")
    sim.run_until(lambda: sim.primary is two, within_ms=2 * sim.timers.disk_timeout_ms)
    assert said(three, "its disk has stalled")
    assert add(one, b"count") == 2

    getattr(three, part).resume()
    assert add(three, b"count") == 3


def test_a_long_flush_that_makes_progress_is_not_a_stalled_disk():
    sim, one, _, three = cluster()
    three.state_writer.pause()
    add(one, b"count")
    sim.run_until(lambda: three.node.apply_loop.flusher.progress_ms is not None)
    for _ in range(4):
        sim.run_for(sim.timers.disk_timeout_ms / 2)
        three.node.apply_loop.flusher.on_progress()
    assert sim.primary is three and not said(three, "its disk has stalled")


def test_a_node_that_the_log_has_left_behind_copies_the_state():
    sim, one, two, _ = cluster(storage=FORGETFUL)
    one.kill()
    for _ in range(30):
        add(two, b"count")
    one.start()
    assert get(one, b"count") == b"30"
    assert said(one, "copied the state")
    sim.settle()


def test_a_disk_that_lost_acknowledged_writes_gives_up_its_vote():
    sim, one, two, three = cluster()
    old_copy = one.ordered.files.synced(), one.ordered.snapshot
    with sim.network.isolate(two.id):
        put(three, b"door", b"open")
        one.cut_power()
        one.ordered.files, one.ordered.snapshot = Disk(old_copy[0]), old_copy[1]
        with sim.network.drop(lambda packet: b"door" in packet.data):  # It cannot catch up.
            one.start()
            sim.run_until(lambda: said(one, "the disk has lost writes"))
            three.kill()

    # Neither of the two that are up has the write, so they must not elect each other.
    assert isinstance(sim.wait(send_put(two, b"door", b"shut")), Failure)
    assert sim.primary is None
    three.start()
    assert get(one, b"door") == b"open"


def test_a_node_whose_data_differs_from_the_majority_stops(monkeypatch):
    sim, one, two, three = cluster()
    monkeypatch.setattr(sim.referee, "observe", lambda server: None)  # It would object first.
    put(one, b"count", b"1")
    sim.run_for(100)
    view = View(one.node.apply_loop.machine, Budget())
    view.put(Put(b"count", b"7", ValueType.TEXT))
    view.commit_at_once()
    add(two, b"count")

    with pytest.raises(Diverged, match=r"differs from that of nodes \[2, 3\]"):
        sim.run_for(1000)
    sim.run_for(1000)
    assert (one.up, two.up, three.up) == (False, True, True)
    assert add(two, b"count") == 3


def test_an_idempotency_key_lasts_ten_minutes_of_log_time_whatever_the_wall_clocks_say():
    sim, one, two, three = cluster(timers=Timers(heartbeat_ms=500, timeout_ms=2000))
    assert add(one, b"count", idempotency_key=b"once") == 1
    for node in sim:
        node.clock.wall_offset_ms += 10 * RETENTION_MS
        node.cut_power()
    sim.run_for(RETENTION_MS)  # With no primary, log time stands still.
    sim.start().settle()

    sim.run_for(RETENTION_MS - 5000)
    assert add(two, b"count", idempotency_key=b"once") == 1
    sim.run_for(10_000)
    assert add(three, b"count", idempotency_key=b"once") == 2


@pytest.mark.parametrize(
    "storage", [StorageSettings(flush_ms=10), FORGETFUL], ids=["flushed", "copied"]
)
def test_a_new_disk_can_restart_though_its_log_hung_before_it_could_record_the_cluster(storage):
    sim, one, two, _ = cluster(storage=storage)
    for _ in range(10):
        add(two, b"count")
    one.wipe()
    one.start()
    one.log_thread.pause()
    sim.run_for(1000)
    one.cut_power()

    one.start()
    assert get(one, b"count") == b"10"


def test_a_node_whose_log_hung_through_an_election_is_not_misled_by_the_old_primary():
    sim, one, _, _, four, five = cluster(5, storage=StorageSettings(flush_ms=10))
    one.log_thread.pause()
    deposed = sim.network.isolate(five.id)
    five.process.pause()
    sim.run_until(lambda: sim.primary is four)
    sim.run_for(200)  # Node 1 applies the new epoch's first entry, and cannot log the epoch.
    one.cut_power()
    deposed.lift()

    with sim.network.isolate(one.id, five.id):
        one.start()
        five.process.resume()
        stale = send_put(five, b"door", b"shut", timeout_ms=300)
        assert sim.wait(stale) is Failure.UNKNOWN
    assert [get(node, b"door") for node in sim.settle()] == [None] * 5
