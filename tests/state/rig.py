"""A `Machine` on its own, with a stand-in for the log and the flusher."""

from collections import defaultdict
from types import SimpleNamespace

from kvstore.api.operations import END, Range
from kvstore.state import repeats
from kvstore.state.budget import Budget
from kvstore.state.machine import Machine, encode_command
from kvstore.state.reader import Reader
from kvstore.state.results import Receipt
from kvstore.state.steps import finish
from kvstore.storage.database import Database
from kvstore_cluster import levels
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.records import CommandBatch, Entry, Membership, Position
from tests.replies import Reply

EVERYTHING = Range(b"", END)


class MemoryDisk:
    def __init__(self):
        self._tables = defaultdict(dict)

    def commit(self, changes):
        for name, rows in changes.items():
            merged = self._tables[name] | dict(rows.items())
            self._tables[name] = {key: row for key, row in merged.items() if row}
        return self

    def getter(self, table):
        return self._tables[table].get

    def scan(self, table, keys, reverse, limit):
        rows = sorted(self._tables[table].items(), reverse=reverse)
        return dict([row for row in rows if keys.start <= row[0] < keys.end][:limit])


class LmdbDisk:
    def __init__(self, directory):
        self._database = Database(directory, writable=True)
        self.close = self._database.close

    def commit(self, changes):
        update = self._database.begin()
        for name, rows in changes.items():
            update.write(name, dict(rows.items()))
        update.commit()
        snapshot = self._database.snapshot()
        snapshot.audit()
        return snapshot


class Rig:
    def __init__(self, disk=None, level=levels.NEWEST):
        self._disk = disk or MemoryDisk()
        self._snapshot = self._disk.commit({})
        self._frozen = None
        self.machine = Machine(self._snapshot)
        self.machine.position = Position(membership=Membership(0, {}, level=level))
        self.time_ms = self.wall_ms = 0

    def apply(self, command, pause=lambda: None, ours=True):
        """Apply a command as an entry of its own, whose index is also its timestamp."""
        index, replies = self.machine.position.index + 1, {}
        batch = CommandBatch(1, 7, 1, self.time_ms, 0, [index], [encode_command(command)])
        entry = Entry(index, 1, hybrid.at(self.wall_ms) + index, self.time_ms, [batch])
        proposer = SimpleNamespace(boot=7 if ours else 8, answer=replies.__setitem__)
        for _ in self.machine.apply(entry, proposer):
            pause()
        if (outcome := replies.get(index)) and isinstance(outcome.result, Receipt):
            outcome = finish(repeats.answer(outcome, command, self.machine))
        return outcome and Reply.of(outcome)

    def freeze(self):
        """Start a flush, and leave it in flight."""
        if self._frozen is None:
            self._frozen = self.machine.freeze()

    def flush(self):
        self.freeze()
        self._snapshot, self._frozen = self._disk.commit(self._frozen), None
        self.machine.tables.thaw(self._snapshot)

    def restart(self):
        if self._frozen is not None:
            self.flush()
        self.flush()
        self.machine = Machine(self._snapshot)

    def rows(self, table):
        self.restart()
        return len(self._snapshot.scan(table, EVERYTHING, False, 1 << 30))


def read(machine, revision, reverse=False):
    view, found = Reader(machine, revision, Budget(limited=False)), []

    def visit(key, version):
        record = view.load(version)
        found.append((key, record.value, record.revision, record.created, record.version))
        return True

    yield from view.each(EVERYTHING, visit, reverse)
    return found
