"""The invariants of the protocols, checked by looking inside every node after each of its steps.

What clients may rely on is checked from the outside, by the workloads.
"""

from random import Random

from kvstore.api.operations import END, Range
from kvstore.node.recovery import recover_log
from kvstore.state.machine import Machine
from kvstore.storage.database import TABLES
from kvstore.storage.wal import Wal
from kvstore_cluster.records import Entry, Record
from kvstore_cluster.sim.disk import Disk
from tests.simulation.ledger import keep_ledger, stale_indexes
from tests.simulation.snapshot import MemorySnapshot

_AUDIT_EVERY = 32  # Entries. Reading every disk after each one would take most of a run's time.


class Violation(AssertionError):
    """A promise was broken. The message starts with its name."""


def require(holds, promise, detail):
    if not holds:
        raise Violation(f"{promise}: {detail}")


class Referee:
    def __init__(self, sim):
        self._sim = sim
        self.entries = {}  # Every committed one, by index.
        self.membership = None  # The newest that has committed.
        self.primaries = {}  # By epoch.
        self._commits = {}  # By epoch: the last entry that was committed in it.
        self._compared = {}  # By node: how far its log has been compared with `entries`.
        # A machine that applies each committed entry once, and never flushes or crashes.
        self._model = Machine(MemorySnapshot())
        self.changes = keep_ledger(self._model, sim.scheduler)
        self._digests = {}  # The model's after each entry, by how many changes it has made.

    @property
    def jobs_left(self):
        return self._model.jobs.counters.total

    def observe(self, server):
        if server.leading:
            self._check_primary(server)
        self._check_log(server)
        counters = server.node.apply_loop.machine.keys.counters
        if self._digests.get(counters.serial, counters.digest) != counters.digest:
            raise Violation(f"agreement: {server} has another digest at change {counters.serial}")

    def check_data(self):
        """Call it when all nodes have applied all that is committed."""
        expected = contents(self._model)
        require(not (stale := stale_indexes(self._model, expected)), "true indexes", stale)
        for server in self._sim.servers.values():
            for table, rows in contents(server.node.apply_loop.machine).items():
                require(rows == expected[table], "agreement", f"{server} differs in {table}")

    def _check_primary(self, server):
        epoch = server.epoch
        if epoch not in self.primaries:
            self.primaries[epoch] = server
            for earlier, entry in self._commits.items():
                if earlier < epoch and not server.member.log.holds(entry.index, entry.epoch):
                    raise Violation(f"complete primary: {server} lacks entry {entry.index}")
        if self.primaries[epoch] is not server:
            raise Violation(f"one primary: epoch {epoch} has {self.primaries[epoch]} and {server}")

    def _check_log(self, server):
        log = server.member.log
        compared = max(self._compared.get(server.id, 0), log.base.index)
        self._compared[server.id] = log.commit
        known = len(self.entries)
        for index in range(compared + 1, log.commit + 1):
            entry = log.entry(index)
            if index > known:
                self._commit(entry)
            require(
                entry == self.entries[index], "agreement", f"{server} has another entry {index}"
            )
        if log.commit > known:
            first_of_epoch = server.epoch not in self._commits
            self._commits[server.epoch] = entry
            changed = self.membership.index > known
            if first_of_epoch or changed or known // _AUDIT_EVERY < entry.index // _AUDIT_EVERY:
                self._audit_disks(entry)

    def _commit(self, entry):
        if before := self.entries.get(entry.index - 1):
            in_order = before.hlc < entry.hlc and before.time_ms <= entry.time_ms
            require(
                in_order, "rising time", f"entry {entry.index} is stamped before its predecessor"
            )
        self.entries[entry.index] = entry
        if membership := entry.membership:
            voting = membership.disks.keys() & membership.read_only
            require(not voting, "read-only members", f"entry {entry.index} gives {voting} a vote")
            self.membership = membership
        for _ in self._model.apply(entry):
            pass
        self._digests[self._model.keys.counters.serial] = self._model.keys.counters.digest

    def _audit_disks(self, entry):
        """If the power went now, no node without this committed entry could win an election."""
        logs = {server: self._log_on_disk(server) for server in self._sim.machines.values()}
        for server, own in logs.items():
            membership = own.membership  # A candidate goes by its own, however old.
            backers = [
                voter
                for voter, log in logs.items()
                if log.hard_state.disk == membership.disks.get(voter.id)
                and log.hard_state.disk not in self._sim.disks_gone_back  # Its peers know better.
                and (log.tip.epoch, log.tip.index) <= (own.tip.epoch, own.tip.index)
            ]
            electable = server in backers and len(backers) >= membership.majority
            if electable and not own.holds(entry.index, entry.epoch):
                raise Violation(
                    f"safe commit: {server} could be elected without entry {entry.index}"
                )

    def _log_on_disk(self, server):
        wal = Wal(
            Disk(server.ordered.files.synced()), self._sim.storage.segment_bytes, Entry, Record
        )
        state = Machine(server.ordered.snapshot).position
        return recover_log(wal, state, server.id, server.initial_peers, Random(0), self._sim.timers)


def contents(machine):
    everything = Range(b"", END)
    tables = {
        name: dict(machine.tables.open(name).items(everything))
        for name in TABLES
        if name != "meta"  # It is written only for a flush, from what follows.
    }
    counters = [feature.counters for feature in (machine.keys, machine.outcomes, machine.leases)]
    counters.append(machine.jobs.counters)
    return tables | {"meta": (machine.position, counters, machine._saved.schedule_starts)}
