"""The archive goes on through failovers and a failing store, and says so when it cannot."""

from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import pytest
from msgspec import structs

from kvstore.backup.archive.layout import Mark
from kvstore.backup.archive.pruning import prune
from kvstore.backup.archive.spans import find_missing, find_spans
from kvstore.node import status
from kvstore.storage.settings import StorageSettings
from kvstore_cluster import levels
from tests.simulation.archive import QUICK, Archive, MemoryPlace
from tests.simulation.old_copies import put_back, take_copy
from tests.simulation.referee import Violation
from tests.simulation.simulation import Simulation
from tests.simulation.story import put, said, upgrade

# The log is cut at once, except for what the archive needs.
SHORT_LOG = StorageSettings(flush_ms=10, segment_bytes=1, log_keep_bytes=0)


def archived_cluster(size=3, storage=SHORT_LOG, **settings):
    sim = Simulation(size=size, storage=storage)
    archive = Archive(sim, replace(QUICK, **settings))
    sim.start()
    archive.catch_up()
    sim.run_for(200)
    return sim, archive, *sim


def write(node, count, pause_ms=20):
    for number in range(count):
        put(node, b"key%d" % number, b"%d" % node.sim.scheduler.now_ms)
        node.sim.run_for(pause_ms)


def archive_status(node):
    return status.describe(node.member, node.node.state, {}).archive


def test_it_is_written_once_and_goes_on_through_failovers_with_no_gap():
    sim, archive, *_ = archived_cluster()
    write(sim.primary, 20)
    files = archive.listing.logs
    assert [file.after for file in files[1:]] == [file.last for file in files[:-1]]
    for _ in range(3):
        write(old := sim.primary, 5)
        old.cut_power()
        sim.run_until(lambda: sim.primary)
        write(sim.primary, 5)
        sim.start().settle()
    archive.check()
    assert len(archive.spans) == len(archive.listing.starts) == len(archive.listing.fulls) == 1


def test_an_idle_cluster_writes_ever_fewer_files_and_its_next_write_at_once():
    sim, archive, one = archived_cluster(size=1, log_every_ms=2000, idle_ms_max=20_000)
    write(one, 1)
    archive.catch_up()
    revision, files = one.node.state.revision, len(archive.listing.logs)
    sim.run_for(60_000)
    times_ms = [file.ms for file in archive.listing.logs[files - 1 :]]
    assert [(b - a) // 1000 for a, b in pairwise(times_ms)] == [4, 13, 20, 20]
    assert one.node.state.revision == revision and archive_status(one).lag == 0

    archive.hangs = True
    write(one, 1, pause_ms=2000)
    assert 1.5 < archive_status(one).lag <= 2  # The time for which it was idle does not count.
    archive.hangs = False
    sim.run_for(500)
    assert archive.spans[0].end_revision == revision + 1
    sim.run_for(2500)
    assert one.member.clock_ms - archive.spans[0].end_ms < 1000
    archive.check()


def test_a_node_without_the_key_adds_no_plain_text_to_an_encrypted_archive():
    sim = Simulation(storage=SHORT_LOG)
    archive = Archive(sim, replace(QUICK, is_encrypted=True))
    one, _, three = sim.start()
    archive.catch_up()
    three.kill()
    archive.settings = QUICK
    sim.start().settle().run_until(lambda: sim.primary is three)
    write(one, 20)
    archive.check()
    assert all(file.is_encrypted for file in archive.listing.logs)
    assert said(three, "node 3 has no --encrypt-to") and len(archive.listing.starts) == 1


def test_a_new_writer_that_finds_the_place_empty_reports_a_gap():
    sim, archive, _, two, three = archived_cluster()
    three.kill()
    archive.place = MemoryPlace()
    sim.run_until(lambda: archive.listing.fulls)
    assert said(two, "not shared by all") and archive.archivers[2].gaps == 1


def test_an_outage_of_the_store_and_of_every_node_leaves_no_gap():
    sim, archive, one, *_ = archived_cluster()
    archive.failures = 1
    write(one, 20, pause_ms=100)
    assert archive_status(one).lag > 1.5 and "the store" in archive_status(one).error
    for node in sim:
        node.cut_power()
    sim.start().settle()
    write(one, 10, pause_ms=100)
    archive.failures = 0
    archive.check()
    sim.run_for(500)
    assert len(archive.spans) == len(archive.listing.starts) == 1
    assert (archive_status(one).lag, archive_status(one).error) == (0, None)


def test_a_writer_that_alone_cannot_reach_the_store_passes_the_turn_on():
    _, archive, one, _, three = archived_cluster()
    archive.cut_off.add(three.id)
    write(one, 5)
    archive.check()
    assert len(archive.listing.starts) == 1 and archive_status(three).writer == 2


def test_a_replica_writes_what_a_primary_that_was_copied_in_lacks():
    sim, archive, one, _, three = archived_cluster()
    archive.failures = 1
    write(one, 5)
    three.wipe()
    sim.run_until(lambda: sim.primary)
    write(one, 5)
    sim.start().settle().run_until(lambda: sim.primary is three)
    assert three.member.log.base.index > archive.listing.starts[0].last.index + 1
    archive.failures = 0
    archive.check()
    assert len(archive.listing.starts) == 1


@pytest.mark.parametrize("bound", ["size", "room"])
def test_past_its_bound_the_log_is_let_go_and_a_gap_is_recorded(bound):
    storage = replace(SHORT_LOG, log_bytes_max=2000 if bound == "size" else 1 << 20)
    _, archive, one = archived_cluster(size=1, storage=storage)
    write(one, 5)
    archive.catch_up()
    archive.hangs, archive.has_spare_room = True, bound != "room"
    write(one, 50)
    assert one.member.applied - one.member.log.base.index < 25
    archive.hangs, archive.has_spare_room = False, True
    write(one, 5)
    archive.check()
    assert len(archive.spans) == len(archive.listing.starts) == 2
    assert said(one, "the archive has a gap") and archive.archivers[1].gaps == 1


def test_an_old_directory_that_is_put_back_begins_a_span_of_its_own():
    sim, archive, one = archived_cluster(size=1)
    write(one, 3)
    copy = take_copy(one)
    write(one, 10)
    archive.check()
    before, (old_span,) = dict(archive.place.files), archive.spans
    old_revision = one.node.state.revision

    sim.referee.observe = lambda server: None  # It would object to the fork.
    put_back(one, copy)
    one.start()
    sim.run_for(3000)
    write(one, 2)
    sim.run_for(1000)
    new_span, same_span = archive.spans
    assert before.items() <= archive.place.files.items() and same_span == old_span
    assert archive.replay(old_span, old_span.fulls[0]).revision == old_revision
    assert new_span.last == Mark.of(one.node.state.position)
    assert archive.replay(new_span, new_span.fulls[0]).digest == one.node.state.digest
    assert said(one, "entries that the cluster does not have")


def test_pruning_keeps_the_stated_age_and_an_idle_clusters_last_state():
    sim, archive, one = archived_cluster(size=1, full_every_ms=500, keep_ms=1500)
    write(one, 50, pause_ms=100)
    span = archive.spans[-1]  # A backup that the log has yet to reach is a span of its own.
    assert 1500 <= one.member.clock_ms - span.fulls[0].ms < 2700
    assert span.links[0].file.last.index >= span.fulls[0].last.index
    sim.run_for(5000)
    archive.check()
    assert len(archive.place.files) < 10


def test_late_uploads_never_look_like_a_loss_wherever_pruning_stops():
    _, archive, one = archived_cluster(size=1, full_every_ms=500)
    write(one, 25, pause_ms=100)
    archive.catch_up()
    whole, (fulls, logs, *_) = dict(archive.place.files), archive.listing
    late = {file.name: whole.pop(file.name) for file in (fulls[0], logs[3])}
    for deletes in range(len(whole)):
        archive.place.files, archive.place.deletes_left = dict(whole), deletes
        with suppress(OSError):
            prune(archive.place, fulls[0].cluster, cutoff_ms=fulls[-2].ms)
        archive.place.files |= late
        assert not find_missing(archive.listing, find_spans(archive.listing))
    assert len(archive.spans) == 2


def test_another_clusters_archive_in_the_same_place_is_left_alone():
    _, old, node = archived_cluster(size=1, full_every_ms=300)
    write(node, 30)
    sim = Simulation(seed=1, size=1)
    new = Archive(sim, replace(QUICK, full_every_ms=300, keep_ms=1))
    new.place.files.update(old.place.files)
    write(sim.start().settle().primary, 30, pause_ms=100)
    assert old.place.files.items() < new.place.files.items()


def test_a_lost_log_file_is_told_from_a_gap():
    _, archive, one = archived_cluster(size=1)
    write(one, 40)
    lost = archive.listing.logs[1]
    del archive.place.files[lost.name]
    missing = find_missing(archive.listing, find_spans(archive.listing))
    assert missing == [(lost.after.index + 1, lost.last.index)]


def test_an_emptied_place_gets_a_new_full_backup():
    sim, archive, one = archived_cluster(size=1, log_every_ms=2000)
    archive.place.files.clear()
    sim.run_for(61_000)
    write(one, 2)
    archive.check()
    assert said(one, "has lost its newest full backup")


def test_it_waits_for_the_second_feature_level():
    sim = Simulation()
    archive = Archive(sim)
    for node in sim:
        node.level_max = levels.FIRST
    write(sim.start().settle().primary, 20)
    assert not archive.place.files and "feature level 2" in archive_status(sim.primary).error
    upgrade(*sim)
    archive.catch_up()
    write(sim.primary, 3)
    archive.check()


def test_the_check_notices_an_archive_that_replays_wrongly(monkeypatch):
    _, archive, one = archived_cluster(size=1)
    read_after = type(archive.archivers[1])._read_after

    async def without_commands(*arguments):
        return [structs.replace(entry, batches=[]) for entry in await read_after(*arguments)]

    monkeypatch.setattr(type(archive.archivers[1]), "_read_after", without_commands)
    write(one, 3)
    with pytest.raises(Violation, match="true archive"):
        archive.check()
