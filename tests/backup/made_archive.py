"""Write an archive by hand, file by file. Entry N is stamped N seconds after 1970."""

import msgspec

from kvstore.backup.archive import log_file
from kvstore.backup.archive.layout import FullBackup, LogFile, Mark, Start
from kvstore.backup.building import Editor
from kvstore.backup.file import Kind, Packer, first_line
from kvstore.backup.manifest import Manifest
from kvstore.backup.place import Directory
from kvstore.sessions.state import SessionState
from kvstore.state.machine import Machine, encode_command
from kvstore_cluster import levels
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.records import CommandBatch, Entry, Membership


class MadeArchive:
    """`directory` is an empty data directory, to hold the cluster's state."""

    def __init__(self, path, directory, cluster="00000000000000aa", epoch_id=7):
        self.path, self.cluster, self._directory = path, cluster, directory
        self._epoch_id, self._index, self._unwritten = epoch_id, 0, []
        with Editor(directory.sessions, SessionState):
            pass
        self.apply(membership=Membership(1, {1: 1}, level=levels.NEWEST), epoch_id=self._epoch_id)

    def apply(self, *commands, **fields):
        self._index += 1
        payloads = list(map(encode_command, commands))
        batch = CommandBatch(1, 7, 1, 0, 0, list(range(len(payloads))), payloads)
        entry = Entry(self._index, 1, hybrid.at(1000 * self._index), 0, [batch], **fields)
        with Editor(self._directory.ordered, Machine) as keys:
            keys.run(keys.state.apply(entry))
        self._counters, self._digest = keys.state.keys.counters, keys.state.digest
        self._unwritten.append(entry)

    def start(self, reason):
        """Drop the entries that are in no file yet."""
        self._unwritten = []
        return self._create(Start(*self._point()), [reason.encode()])

    def log(self):
        entries, self._unwritten = self._unwritten, []
        file = LogFile(*self._point(), Mark(entries[0].index - 1, self._epoch_id), False)
        return self._create(file, log_file.pack(file, self._digest, entries))

    def full(self):
        file, packer, counters = FullBackup(*self._point(), False), Packer(), self._counters
        oldest = counters.floor, hybrid.wall_ms(counters.floor_hlc)
        manifest = Manifest("0", self.cluster, 1, file.ms, file.revision, *oldest, [], [])
        frames = {
            Kind.MANIFEST: msgspec.json.encode(manifest),
            Kind.KEYS: (self._directory.ordered.state / "data.mdb").read_bytes(),
            Kind.SESSIONS: (self._directory.sessions.state / "data.mdb").read_bytes(),
            Kind.END: b"",
        }
        packed = [packer.frame(kind, data) for kind, data in frames.items()]
        return self._create(file, [first_line(levels.NEWEST), *packed])

    def _point(self):
        last = Mark(self._index, self._epoch_id)
        return self.cluster, last, self._counters.revision, 1000 * self._index

    def _create(self, file, pieces):
        Directory(self.path).create(file.name, pieces)
        return file.name
