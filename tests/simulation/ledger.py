"""For the referee: every change that was committed, and whether the indexes match the data."""

from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec.msgpack import decode

from kvstore.state.jobs import Job, Queue
from kvstore.state.keys import Head, Record
from kvstore.state.leases import Lease
from kvstore.state.locks import Claim, Lock


class Change(NamedTuple):
    record: Record
    replaced: Record | None
    committed_ms: float


def keep_ledger(machine, scheduler):
    """Returns the machine's changes by revision, which grow with it and are never trimmed."""
    changes, entries, store = defaultdict(list), {}, machine.keys.store

    def note_and_store(record, old):
        replaced = entries.pop(record.key, None)
        changes[record.revision].append(Change(record, replaced, scheduler.now_ms))
        if record.version:
            entries[record.key] = record
        store(record, old)

    machine.keys.store = note_and_store
    return changes


def stale_indexes(machine, tables):
    """Rebuild each index and count from the rows that it is about. Returns those that differ."""
    heads = {key: decode(row, type=Head) for key, row in tables["keys"].items()}
    leases = [decode(row, type=Lease) for row in tables["leases"].values()]
    locks = {name: decode(row, type=Lock) for name, row in tables["locks"].items()}
    names = {lock.id: name for name, lock in locks.items()}
    claims = [
        (int.from_bytes(at[:8]), decode(row, type=Claim))
        for at, row in tables["lock_claims"].items()
    ]
    jobs = [decode(row, type=Job) for row in tables["jobs"].values()]
    queues = {name: decode(row, type=Queue) for name, row in tables["queues"].items()}
    indexes = {
        "job_lines": {job.queue + _at(job.place): _at(job.id) for job in jobs if job.place},
        "job_timers": {_at(job.due_ms, job.id): b"." for job in jobs if not job.place},
        "expiries": {_at(h.expires_ms, h.serial): key for key, h in heads.items() if h.expires_ms},
        "lease_keys": {_at(h.lease, h.serial): key for key, h in heads.items() if h.lease},
        "lease_deadlines": {_at(lease.scheduled_ms, lease.id): b"." for lease in leases},
        "lease_locks": {_at(c.lease, i): _at(c.fence) + names.get(i, b"") for i, c in claims},
        "lock_waits": {_at(c.give_up_ms, c.fence): names.get(i) for i, c in claims if c.give_up_ms},
    }
    counts = Counter({(lock.id, False): lock.holders for lock in locks.values()})
    counts += {(lock.id, True): lock.waiters for lock in locks.values()}
    owners = {head.lease for head in heads.values()} | {claim.lease for _, claim in claims}
    sound = {table: rows == tables[table] for table, rows in indexes.items()} | {
        "locks": counts == Counter((lock, bool(claim.give_up_ms)) for lock, claim in claims),
        "leases": owners - {0} <= {lease.id for lease in leases},
        "queues": Counter(job.queue for job in jobs) == {q: it.total for q, it in queues.items()},
        "live leases": machine.leases.counters.live == len(leases),
    }
    return [name for name, holds in sound.items() if not holds]


def _at(*numbers):
    return b"".join(number.to_bytes(8) for number in numbers)
