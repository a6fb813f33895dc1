"""The names of an archive's files.

    CLUSTER/full/INDEX-EPOCH-REVISION-TIME.backup
    CLUSTER/log/HOUR/INDEX-EPOCH-REVISION-TIME-after-INDEX-EPOCH.log
    CLUSTER/starts/INDEX-EPOCH-REVISION-TIME.txt
    CLUSTER/pruned/INDEX-EPOCH-REVISION-TIME

An encrypted file has `.age` added. The names alone say what can be restored, so that pruning needs
no private key. EPOCH is an epoch id. With an index it names one entry and all those before it, so
the files of two histories that forked never share a name and are never mistaken for each other.
"""

import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from kvstore.backup.place import Place
from kvstore_cluster.records import Position, epoch_id_at

_MARK = r"(\d{16})-([0-9a-f]{16})"
_POINT = _MARK + r"-(\d{1,20})-(\d{1,15})"
_FULL = re.compile(_POINT + r"\.backup(\.age)?")
_LOG = re.compile(_POINT + "-after-" + _MARK + r"\.log(\.age)?")
_START = re.compile(_POINT + r"\.txt")
_PRUNED = re.compile(_POINT)
_CLUSTER, _HOUR = re.compile(r"[0-9a-f]{16}"), re.compile(r"\d{8}T\d\d")


class Mark(NamedTuple):
    """One entry of one history."""

    index: int  # type: ignore[assignment]
    epoch_id: int

    def __str__(self) -> str:
        return f"{self.index:016d}-{self.epoch_id:016x}"

    @classmethod
    def of(cls, position: Position) -> "Mark":
        return cls(position.index, epoch_id_at(position.epoch_starts, position.index))


class FullBackup(NamedTuple):
    """A backup file, whose keys are as the entry `last` left them."""

    cluster: str
    last: Mark
    revision: int
    ms: int  # Its manifest's `taken_ms`.
    is_encrypted: bool

    @property
    def name(self) -> str:
        return f"{self.cluster}/full/{_point(self)}.backup{'.age' * self.is_encrypted}"


class LogFile(NamedTuple):
    """The entries that follow `after`, up to `last`. They are all of one epoch."""

    cluster: str
    last: Mark
    revision: int  # After `last`. If the archiver was catching up, the true one may be higher.
    ms: int  # The time of `last`.
    after: Mark
    is_encrypted: bool

    @property
    def name(self) -> str:
        file = f"{_point(self)}-after-{self.after}.log{'.age' * self.is_encrypted}"
        return f"{self.cluster}/log/{hour_of(self.ms)}/{file}"


class Start(NamedTuple):
    """Records that the log begins, or begins again after a gap, with the entry that follows `last`.

    The file is one line of plain text, which says why.
    """

    cluster: str
    last: Mark
    revision: int
    ms: int

    @property
    def name(self) -> str:
        return f"{self.cluster}/starts/{_point(self)}.txt"


class Pruned(NamedTuple):
    """An empty file, which records that pruning deletes what came before a full backup.

    Without it, an older backup whose upload ends after that would seem to have lost its log.
    """

    cluster: str
    last: Mark  # This and the next two are the full backup's.
    revision: int
    ms: int

    @property
    def name(self) -> str:
        return f"{self.cluster}/pruned/{_point(self)}"


class Listing(NamedTuple):
    fulls: list[FullBackup]
    logs: list[LogFile]
    starts: list[Start]
    pruned: list[Pruned]
    foreign: list[str]  # The names of files that the archiver would not have made.


def hour_of(ms: int) -> str:
    return time.strftime("%Y%m%dT%H", time.gmtime(ms // 1000))


def list_clusters(place: Place) -> list[str]:
    return list(filter(_CLUSTER.fullmatch, place.names()))


def list_hours(place: Place, cluster: str) -> list[str]:
    """The folders of the log, oldest first."""
    return list(filter(_HOUR.fullmatch, place.names(f"{cluster}/log")))


def list_fulls(place: Place, cluster: str) -> list[FullBackup]:
    return [
        full for name in place.names(f"{cluster}/full") if (full := _full_backup(cluster, name))
    ]


def list_archive(place: Place, cluster: str, hours: Iterable[str] | None = None) -> Listing:
    """One cluster's files, each kind in the order of `last`. `hours` limits the log's folders."""
    listing = Listing([], [], [], [], [])
    for name in place.names(f"{cluster}/full"):
        if full := _full_backup(cluster, name):
            listing.fulls.append(full)
        else:
            listing.foreign.append(f"{cluster}/full/{name}")
    for name in place.names(f"{cluster}/starts"):
        if match := _START.fullmatch(name):
            listing.starts.append(Start(cluster, *_read_point(match)))
        else:
            listing.foreign.append(f"{cluster}/starts/{name}")
    for hour in list_hours(place, cluster) if hours is None else hours:
        for name in place.names(folder := f"{cluster}/log/{hour}"):
            if (file := _log_file(cluster, name)) and hour_of(file.ms) == hour:
                listing.logs.append(file)
            else:
                listing.foreign.append(f"{folder}/{name}")
    listing.logs.sort()
    for name in place.names(f"{cluster}/pruned"):  # Last, to explain what was pruned meanwhile.
        if match := _PRUNED.fullmatch(name):
            listing.pruned.append(Pruned(cluster, *_read_point(match)))
        else:
            listing.foreign.append(f"{cluster}/pruned/{name}")
    return listing


def list_newest(place: Place, cluster: str) -> Listing:
    """As `list_archive`, with only the newest folder of the log that has any file."""
    for hour in reversed(list_hours(place, cluster)):
        if (listing := list_archive(place, cluster, [hour])).logs:
            return listing
    return list_archive(place, cluster, [])


def _full_backup(cluster: str, name: str) -> FullBackup | None:
    match = _FULL.fullmatch(name)
    return FullBackup(cluster, *_read_point(match), bool(match[5])) if match else None


def _log_file(cluster: str, name: str) -> LogFile | None:
    if not (match := _LOG.fullmatch(name)):
        return None
    after = Mark(int(match[5]), int(match[6], 16))
    file = LogFile(cluster, *_read_point(match), after, bool(match[7]))
    return file if after.index < file.last.index else None


def _point(file: FullBackup | LogFile | Start | Pruned) -> str:
    return f"{file.last}-{file.revision}-{file.ms}"


def _read_point(match: re.Match[str]) -> tuple[Mark, int, int]:
    return Mark(int(match[1]), int(match[2], 16)), int(match[3]), int(match[4])
