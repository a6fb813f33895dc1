"""`restore` and `verify` on archives that have gaps, and files that are missing or bad."""

import json
import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from kvstore.api.operations import Ack, Command, Put, RevokeToken, SeedToken, Take, Txn, ValueType
from kvstore.backup.archive.pruning import prune
from kvstore.backup.building import temporary
from kvstore.backup.place import Directory
from kvstore.state.access import id_of
from kvstore.state.machine import Machine, Trim
from kvstore.storage.database import Database
from kvstore.storage.directory import DataDirectory
from kvstore_cluster.clocks import hybrid
from tests.backup.made_archive import MadeArchive
from tests.backup.test_replay import create, signed
from tests.cli.test_backups import run
from tests.state.test_queues import Q, contents, enqueue

ADMIN, IN_LOG, IN_GAP, AT_END, NEW_ADMIN = (bytes([n]) * 32 for n in range(1, 6))


def put(number):
    """The key's value is the revision that wrote it."""
    return signed(Put(b"k", b"%d" % number, ValueType.TEXT), ADMIN)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Revisions 1 to 5 are in the log, 6 and 7 in a gap, and 8 and 9 in the log again."""
    root, names = tmp_path_factory.mktemp("made"), {}
    with temporary(root) as directory:
        archive = MadeArchive(root / "place", directory)
        tokens = [signed(create(it), ADMIN) for it in (IN_LOG, IN_GAP, AT_END)]
        archive.apply(Command(SeedToken(ADMIN)), *tokens)
        archive.start("the first")
        names["full 0"] = archive.full()
        archive.apply(put(1), put(2))  # At 3 s.
        archive.apply(put(3), Trim(1 << 62, 0))
        names["log 3"] = archive.log()
        archive.apply(put(4), signed(RevokeToken(id_of(IN_LOG)), ADMIN))  # At 5 s.
        names["log 4"] = archive.log()
        archive.apply(put(5))
        names["log 5"] = archive.log()
        archive.apply(put(6), signed(RevokeToken(id_of(IN_GAP)), ADMIN))  # At 7 s.
        archive.apply(put(7), Trim(1 << 62, 0), signed(create(NEW_ADMIN), ADMIN))
        archive.start("the store was down")
        archive.apply(put(8))  # At 9 s.
        names["full 8"] = archive.full()
        archive.apply(put(9), signed(RevokeToken(id_of(AT_END)), NEW_ADMIN))
        names["log 9"] = archive.log()
    return root / "place", names


@pytest.fixture
def place(made, tmp_path):
    return shutil.copytree(made[0], tmp_path / "place")


@pytest.fixture
def files(made, place):
    return {key: place / name for key, name in made[1].items()}


@contextmanager
def opened(data):
    with closing(DataDirectory(data)) as directory:
        directory.open_volumes()
        with closing(Database(directory.ordered.state)) as database:
            yield Machine(database.snapshot())


def restore(place, *flags):
    """Returns the key's value, the tokens' hashes, and what was warned of."""
    data = place.with_name("data")
    said = run("restore", place, "--data", data, "--keep-tokens", "--json", *flags)
    with opened(data) as machine:
        value = int(machine.keys.newest(b"k").value)
    assert json.loads(said.stdout)["old_revision"] == value
    assert hybrid.wall_ms(machine.position.hlc) >= 10_000
    shutil.rmtree(data)
    return value, {token.hash for token in machine.access.tokens.values()}, said.stderr


def refusal(place, *flags):
    said = run("restore", place, "--data", place.with_name("data"), *flags, exits=6).stderr
    assert not place.with_name("data").exists()
    return said


def flip(path):
    data = path.read_bytes()
    path.write_bytes(data[:-40] + bytes([data[-40] ^ 1]) + data[-39:])


@pytest.mark.parametrize(("at", "value"), [(1, 1), ("@5.5", 4), (7, 7)])
def test_the_keys_stop_at_the_point_and_the_tokens_go_on_to_the_end(place, at, value):
    assert restore(place, "--at", at) == (value, {ADMIN, NEW_ADMIN}, "")


def test_a_point_in_a_gap_or_after_the_end_is_refused(place):
    assert "gap" in (said := refusal(place, "--at", 6)) and "before it is revision 5," in said
    assert "nothing after revision 9" in refusal(place, "--at", 10)
    said = refusal(place, "--at", "@11")
    assert "nothing after 1970-01-01T00:00:10.000Z" in said and "cluster was idle" in said


def test_verify_prints_the_spans_and_the_gap(place):
    said = run("verify", place).stdout
    assert "revisions 0 to 5\n" in said and "revisions 7 to 9\n" in said
    assert "the store was down" in said and "the first" not in said and "is whole" in said


def test_verify_names_each_bad_file_and_what_is_left(place, files):
    files["log 4"].unlink()
    files["full 8"].write_bytes(files["full 0"].read_bytes())
    files["log 9"].write_bytes(files["log 9"].read_bytes()[:-1])
    (stray := files["log 3"].with_name("notes.txt")).touch()
    report = json.loads(run("verify", place, "--json", exits=6).stdout)
    assert [(it["oldest_revision"], it["newest_revision"]) for it in report["spans"]] == [(0, 3)]
    expected = [
        f"{files['full 8']}: it is another backup",
        f"{files['log 9']}: it is cut short",
        f"{stray}: it is foreign",
        f"/log/*/{files['log 4'].name[:16]}-*: it is missing",
    ]
    assert all(it in problem for it, problem in zip(expected, report["problems"], strict=True))


def test_restoring_across_a_bad_file_is_refused_and_stopping_before_it_is_not(place, files):
    flip(files["log 4"])
    said = refusal(place, "--at", 5, "--keep-tokens")
    assert f"{files['log 4']}: it is damaged" in said and "before it is revision 3," in said
    flip(files["full 8"])
    value, tokens, warned = restore(place, "--at", "@4", "--allow-missed-revocations")
    assert value == 3 and AT_END not in tokens  # Its revoker was made in the gap.
    assert str(files["log 4"]) in warned and str(files["full 8"]) in warned


@pytest.mark.parametrize(
    ("name", "harm", "words"),
    [
        ("log 9", flip, "{path}: it is damaged"),
        ("full 8", flip, "{path}: it is damaged"),
        ("full 8", Path.unlink, "no good full backup after it"),
    ],
)
def test_tokens_are_not_kept_if_a_later_revocation_may_be_missed(place, files, name, harm, words):
    harm(files[name])
    said = refusal(place, "--at", 1, "--keep-tokens")
    assert words.format(path=files[name]) in said and "--allow-missed-revocations" in said
    run("restore", place, "--data", place.with_name("data"), "--at", 1, "--new-tokens")


def test_a_bad_file_whose_revocations_are_in_a_good_one_stops_nothing(place, files):
    flip(files["log 4"])
    assert restore(place, "--at", 1) == (1, {ADMIN, NEW_ADMIN}, "")


@pytest.mark.parametrize(
    ("at", "jobs"),
    [
        (1, [(b"a", 0)]),
        ("@3.5", [(b"a", 1), (b"b", 0)]),
        (4, [(b"b", 0)]),
        ("@5", [(b"b", 0), (b"c", 0)]),
    ],
)
def test_the_jobs_are_those_of_the_point_and_their_receipts_have_ended(tmp_path, at, jobs):
    with temporary(tmp_path) as directory:
        archive = MadeArchive(tmp_path / "place", directory)
        archive.start("the first")
        archive.full()
        archive.apply(*(Command(Txn([], [enqueue(it)])) for it in (b"a", b"b")))
        archive.apply(Command(Take(Q, 60_000, 1)))
        archive.apply(Command(Txn([], [Ack(Q, 1, 1)])), Trim(1 << 62, 0))
        archive.apply(Command(Txn([], [enqueue(b"c")])))
        archive.log()
    run("restore", archive.path, "--data", tmp_path / "data", "--at", at)
    with opened(tmp_path / "data") as machine:
        assert contents(machine) == [(Q, *job) for job in jobs]
        assert machine.jobs.queue(Q).ready == len(jobs) and not machine.queues.is_current(Q, 1, 1)


def test_a_missing_file_is_named_and_never_taken_for_the_end(place, files):
    for name in ("log 4", "full 8", "log 9"):
        files[name].unlink()
    for flags in ([], ["--at", 5], ["--at", "@5"]):
        assert f"{files['log 4'].name[:16]}-*: it is missing" in refusal(place, *flags)


def test_the_beginning_of_a_gap_is_never_taken_for_the_end(place, files):
    files["full 8"].unlink()
    files["log 9"].unlink()
    assert "gap" in (said := refusal(place, "--new-tokens")) and "before it is revision 5," in said


def test_a_damaged_full_backup_is_passed_over_for_the_one_before(tmp_path):
    with temporary(tmp_path) as directory:
        archive = MadeArchive(tmp_path / "place", directory)
        archive.start("the first")
        archive.full()
        for number in range(1, 11):
            archive.apply(put(number))
        archive.log()
        flip(damaged := archive.path / archive.full())
    value, _, warned = restore(archive.path)
    assert value == 10 and str(damaged) in warned


def test_a_full_backup_with_a_row_that_was_sent_wrong_is_refused(tmp_path):
    with temporary(tmp_path) as directory:
        archive = MadeArchive(tmp_path / "place", directory)
        archive.apply(Command(Put(b"k", b"right", ValueType.TEXT)))
        image = directory.ordered.state / "data.mdb"
        image.write_bytes(image.read_bytes().replace(b"right", b"wrong"))
        name = archive.full()
    for source in archive.path, archive.path / name:
        for command in ["verify", source], ["restore", source, "--data", tmp_path / "data"]:
            assert f"{name}: in the data that it holds" in run(*command, exits=6).stderr


def test_a_backup_that_lands_after_its_log_was_pruned_is_told_from_a_lost_file(tmp_path):
    with temporary(tmp_path) as directory:
        archive = MadeArchive(place := tmp_path / "place", directory)
        archive.start("the first")
        late, logs = place / archive.full(), []
        for number in range(1, 7):
            archive.apply(put(number), Trim(1 << 62, 0))
            logs.append(place / archive.log())
            if number in (3, 6):
                archive.full()
    uploading = late.rename(tmp_path / "uploading")
    prune(Directory(place), archive.cluster, cutoff_ms=4000)
    uploading.rename(late)

    said = run("verify", place).stdout
    assert "revisions 0 to 0\n" in said and "revisions 3 to 6\n" in said
    assert "up to revision 3, 1970-01-01T00:00:04.000Z: it was older than --archive-keep" in said
    assert "that part of the archive was deleted" in refusal(place, "--at", 2)
    assert (restore(place, "--at", 4)[0], restore(place)[0]) == (4, 6)

    logs[3].unlink()
    (problem,) = json.loads(run("verify", place, "--json", exits=6).stdout)["problems"]
    assert f"{logs[3].name[:16]}-*: it is missing" in problem
    assert f"{logs[3].name[:16]}-*: it is missing" in refusal(place, "--at", 4)
    assert "that part of the archive was deleted" in refusal(place, "--at", 2)


def test_pruned_log_may_hide_a_revocation_if_the_backup_after_it_is_lost(tmp_path):
    with temporary(tmp_path) as directory:
        archive = MadeArchive(place := tmp_path / "place", directory)
        archive.apply(Command(SeedToken(ADMIN)), signed(create(IN_LOG), ADMIN), put(1))
        late = place / archive.full()
        for command in signed(RevokeToken(id_of(IN_LOG)), ADMIN), put(2):
            archive.apply(command)
            archive.log()
        lost = place / archive.full()
    uploading = late.rename(tmp_path / "uploading")
    prune(Directory(place), archive.cluster, cutoff_ms=4000)
    uploading.rename(late)
    lost.unlink()
    assert "no good full backup after it" in refusal(place, "--at", 1, "--keep-tokens")


def test_pruning_frees_a_place_that_is_too_full_to_take_its_record(place, files):
    class Full(Directory):
        def create(self, name, pieces):
            raise OSError("the quota is exceeded")

    with pytest.raises(OSError, match="quota"):
        prune(Full(place), "00000000000000aa", cutoff_ms=9000)
    assert [name for name, file in files.items() if file.exists()] == ["full 8", "log 9"]


def test_a_revocation_that_the_cluster_lost_in_a_rollback_is_honoured(place, tmp_path):
    with temporary(tmp_path) as directory:
        lost = MadeArchive(place, directory, epoch_id=8)
        lost.start("an old directory was put back")
        lost.apply(signed(RevokeToken(id_of(NEW_ADMIN)), ADMIN))
        lost.log()
    assert restore(place) == (9, {ADMIN}, "")


def test_with_several_clusters_it_asks_which_and_another_clusters_file_is_named(place, tmp_path):
    with temporary(tmp_path) as directory:
        other = MadeArchive(place, directory, "00000000000000bb")
        for _ in range(20):
            other.start("to be later than the first cluster")
            other.apply(put(1))
        name = other.log()
    said = run("restore", place, "--data", tmp_path / "data", exits=2).stderr
    assert "00000000000000aa  from 1970" in said and "bb  no full backup" in said
    assert "no full backup" in refusal(place, "--cluster", "00000000000000bb")
    shutil.copy(place / name, stray := place / name.replace("bb/", "aa/"))
    assert f"{stray}: it is another file" in refusal(place / "00000000000000aa")
