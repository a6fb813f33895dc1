"""All the replicated state, feature by feature, over one set of tables."""

from typing import Protocol

import msgspec
from msgspec import Struct, field

from kvstore.state import jobs, keys, leases, outcomes
from kvstore.state.access import Access
from kvstore.state.locks import Locks
from kvstore.state.queues import Queues
from kvstore.state.quotas import Quota, Quotas
from kvstore.state.results import Outcome
from kvstore.storage.tables import Changes, Snapshot, Tables
from kvstore_cluster import levels
from kvstore_cluster.records import Position


class _Saved(Struct):
    """What is not in a table. It is flushed with them, in one transaction."""

    position: Position = field(default_factory=Position)
    of_keys: keys.Counters = field(default_factory=keys.Counters)
    of_outcomes: outcomes.Counters = field(default_factory=outcomes.Counters)
    of_leases: leases.Counters = field(default_factory=leases.Counters)
    of_jobs: jobs.Counters = field(default_factory=jobs.Counters)
    quotas: list[Quota] = field(default_factory=list)
    schedule_starts: dict[str, int] = field(default_factory=dict)


class State:
    def __init__(self, snapshot: Snapshot) -> None:
        self.tables = tables = Tables(snapshot)
        self._meta = tables.open("meta")
        row = self._meta.get(b"saved")
        self._saved = saved = msgspec.msgpack.decode(row, type=_Saved) if row else _Saved()
        self.position = saved.position  # Of the last entry that was wholly applied.
        self.quotas = Quotas(saved.quotas)
        self.keys = keys.Keys(tables, saved.of_keys, saved.schedule_starts)
        self.outcomes = outcomes.Outcomes(tables, saved.of_outcomes)
        self.leases = leases.Leases(tables, saved.of_leases, saved.schedule_starts)
        self.locks = Locks(tables, self.leases, saved.schedule_starts)
        self.jobs = jobs.Jobs(
            tables, saved.of_jobs, self.leases, self.quotas, saved.schedule_starts
        )
        self.queues = Queues(self.jobs, self.keys, self.leases)
        self.access = Access(self._meta)
        if self.level > levels.FIRST:
            self.keys.start_counting(self.quotas)
        self.vanished: list[bytes] = []  # Keys that expiry took. The node takes them from here.
        # Likewise the outcomes of commits that were too large to store, by transaction.
        self.large_commits: dict[str, Outcome] = {}
        self.audit: list[str] = []  # Likewise the lines for its log.
        self.fresh_bytes = 0  # Roughly what was written since the last freeze.

    @property
    def revision(self) -> int:
        return self.keys.counters.revision

    @property
    def level(self) -> int:
        """The feature level under which the next entry is applied."""
        return self.position.membership.level

    @property
    def digest(self) -> int:
        return self.keys.counters.digest ^ self.leases.counters.digest

    def owner_of(self, lease: leases.Lease) -> tuple[int, str]:
        """The id and the name of its token. A lease from the first feature level stores no name."""
        return lease.owner, lease.owner_name or self.access.name_of(lease.owner)

    def freeze(self) -> Changes:
        """Everything that changed since the last freeze. Call it only between entries."""
        self._saved.position = self.position
        if self.keys.counts:
            self.keys.counts.save()
        self._meta.rows[b"saved"] = msgspec.msgpack.encode(self._saved)
        self.fresh_bytes = 0
        return self.tables.freeze()


class StateOwner(Protocol):
    """Whoever holds the node's state. Ask each time, because a state transfer replaces it."""

    @property
    def machine(self) -> State: ...
