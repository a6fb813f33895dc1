"""The file that holds a node's recent progress."""

from kvstore.storage.progress_file import PROGRESS, ProgressFile
from kvstore_cluster.records import RecentProgress, Watermark

LONG = RecentProgress(7, {2: Watermark(8, 1, 9, (1, 5))}, 5, 11)
SHORT = RecentProgress(7, {}, 6, 11)


def test_the_last_write_is_read_back_by_the_next_process(tmp_path):
    file = ProgressFile(tmp_path)
    for progress, sync in (LONG, False), (SHORT, True):
        file.write(progress, sync)
        assert ProgressFile(tmp_path).read() == progress


def test_a_file_that_is_missing_torn_or_unwritable_stops_nothing(tmp_path):
    file = ProgressFile(tmp_path)
    assert file.read() is None
    file.write(LONG, sync=False)
    (tmp_path / PROGRESS).write_bytes((tmp_path / PROGRESS).read_bytes()[:-1] + b"?")
    assert file.read() is None
    unwritable = ProgressFile(tmp_path / "gone")
    unwritable.write(LONG, sync=True)
    assert unwritable.read() is None
