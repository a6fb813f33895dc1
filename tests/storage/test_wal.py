import pytest

from kvstore.storage.errors import Damaged
from kvstore.storage.files import RealFiles
from kvstore.storage.wal import Wal
from kvstore_cluster.records import CommandBatch, Entry, HardState, Record
from kvstore_cluster.sim.disk import Disk


def entry(index, epoch=1, payload=b"payload"):
    return Entry(index, epoch, 0, 0, [CommandBatch(1, 1, epoch, 0, 0, [index], [payload])])


class Files(RealFiles):
    """Holds no descriptor open and waits for no disk: these tests reopen the log very often."""

    def __init__(self, directory):
        super().__init__(directory)
        self.path = directory.joinpath

    def size(self, name):
        return self.path(name).stat().st_size

    def read(self, name, offset, size):
        return self.path(name).read_bytes()[offset : offset + size]

    def write(self, name, offset, data):
        self.path(name).touch()
        with self.path(name).open("r+b") as file:
            file.seek(offset)
            file.write(data)

    def truncate(self, name, size):
        self.path(name).write_bytes(self.read(name, 0, size))

    def delete(self, name):
        self.path(name).unlink()

    def sync(self, name=None):
        pass

    sync_names = sync


def reopen(directory, segment_bytes=1 << 20, files=Files):
    wal = Wal(files(directory), segment_bytes, Entry, Record)
    return wal, list(wal.recover())


def append(wal, *records):
    """Returns where the frame ends."""
    write = wal.prepare(list(records))
    write.write()
    write.sync()
    return write.offset + len(write.frame)


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1 << offset % 8]) + data[offset + 1 :]


def test_records_come_back_and_a_rewritten_index_reads_as_its_newest(tmp_path):
    wal, _ = reopen(tmp_path, files=RealFiles)
    records = [HardState(1, 2), entry(1), entry(2), entry(3), entry(2, epoch=2)]
    append(wal, *records[:3])
    append(wal, *records[3:])
    again, recovered = reopen(tmp_path, files=RealFiles)
    assert recovered == records
    for log in (wal, again):
        assert [log.read(1), log.read(2)] == [entry(1), entry(2, epoch=2)]


def test_a_last_frame_torn_anywhere_is_dropped_and_the_log_goes_on(tmp_path):
    wal, _ = reopen(tmp_path)
    whole, end = append(wal, entry(1)), append(wal, entry(2), entry(3))
    (file,) = tmp_path.iterdir()
    data = file.read_bytes()
    for at in range(whole + 1, len(data[:end].rstrip(b"\0"))):  # Zeros at its end cannot tear.
        only_its_end_landed = data[:whole] + bytes(at - whole) + data[at:]
        for torn in (data[:at], data[:at].ljust(end + 99, b"\0"), only_its_end_landed):
            file.write_bytes(torn)
            append(reopen(tmp_path)[0], entry(2, epoch=2))
            assert reopen(tmp_path)[1] == [entry(1), entry(2, epoch=2)]


def test_a_copy_of_the_log_inside_a_torn_value_is_not_taken_for_a_frame(tmp_path):
    wal, _ = reopen(tmp_path)
    append(wal, entry(1))
    (file,) = tmp_path.iterdir()
    append(wal, entry(2, payload=file.read_bytes() * 2))
    file.write_bytes(file.read_bytes()[:-1])
    assert reopen(tmp_path)[1] == [entry(1)]


def test_a_flip_anywhere_before_the_last_frame_is_damage(tmp_path):
    wal, _ = reopen(tmp_path)
    ends = [append(wal, entry(index)) for index in (1, 2, 3)]
    (file,) = tmp_path.iterdir()
    data = file.read_bytes()
    for offset in range(ends[1]):
        file.write_bytes(flipped(data, offset))
        with pytest.raises(Damaged, match=file.name):
            reopen(tmp_path)
        assert file.read_bytes() == flipped(data, offset)


def test_rot_after_start_up_is_found_when_the_entry_is_read(tmp_path):
    wal, _ = reopen(tmp_path)
    end = append(wal, entry(1))
    (file,) = tmp_path.iterdir()
    file.write_bytes(flipped(file.read_bytes(), end - 3))
    with pytest.raises(Damaged):
        wal.read(1)


def one_entry_a_segment(directory):
    wal, _ = reopen(directory, segment_bytes=1)
    append(wal, HardState(1, 2, epoch=3, promised=2), entry(1))
    for index in (2, 3, 4):
        append(wal, entry(index))
    return wal, sorted(directory.iterdir())


@pytest.mark.parametrize("harm", ["missing", "emptied", "cut"])
def test_a_middle_segment_must_be_whole(tmp_path, harm):
    file = one_entry_a_segment(tmp_path)[1][1]
    if harm == "missing":
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[: -1 if harm == "cut" else 0])
    with pytest.raises(Damaged):
        reopen(tmp_path)


def test_a_new_segment_whose_first_frame_was_torn_is_dropped(tmp_path):
    one_entry_a_segment(tmp_path)[1][-1].write_bytes(b"\xf5k")
    wal, recovered = reopen(tmp_path, segment_bytes=1)
    assert recovered[-1] == entry(3)
    append(wal, entry(4, epoch=2))
    assert reopen(tmp_path)[1][-1] == entry(4, epoch=2)


def test_cutting_frees_old_segments_and_keeps_the_promise(tmp_path):
    wal, files = one_entry_a_segment(tmp_path)
    assert wal.cut(2, keep_bytes=1 << 20) == 0
    assert wal.cut(2, keep_bytes=0) == 2
    append(wal, entry(5))
    assert [file.exists() for file in files] == [False, False, True, True]
    wal, recovered = reopen(tmp_path)
    assert recovered[:2] == [HardState(1, 2, epoch=3, promised=2), entry(3)]
    assert wal.cut(5, keep_bytes=0) == 4


def test_a_frame_whose_sync_failed_is_durable_once_a_restart_has_read_it():
    wal, _ = reopen(disk := Disk(), files=lambda disk: disk)
    append(wal, entry(1))
    disk.failing = True
    with pytest.raises(OSError):
        append(wal, entry(2, payload=b"x" * 200))
    disk.failing = False
    wal, seen = reopen(disk, files=lambda disk: disk)  # From the page cache.
    append(wal, entry(3))
    assert len(seen) == 2
    assert reopen(disk.synced(), files=Disk)[1] == [*seen, entry(3)]
