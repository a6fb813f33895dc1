"""Turn one cluster's state into the first state of a new one.

Nothing that clients kept from the old cluster may be misread. Causal tokens, cursors and
transaction ids name the cluster, and it gets a new id. Revisions, fences and lease ids do not, so
they jump to the time in microseconds, and history from before is refused. Leases and locks end,
since their holders are not here to renew them. So do the receipts of jobs.
"""

from kvstore.api.operations import END, Range
from kvstore.backup import jobs
from kvstore.state import history, quota_commands
from kvstore.state.state import State
from kvstore.state.steps import Steps
from kvstore_cluster import levels
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.records import Membership, Position

_EVERYTHING = Range(b"", END)
_ENDED = ("leases", "lease_deadlines", "locks", "lock_claims", "lease_locks", "lock_waits")
_MADE_ANEW = ("job_lines", "job_timers", "queues")


def rewind(state: State, revision: int) -> Steps[None]:
    """Undo every change after a readable revision, and forget the outcomes since."""
    state.keys.check_readable(revision)
    last = history.serial_at(state.keys, revision)
    while (serial := state.keys.counters.serial) > last:
        if not (undone := state.keys.undo()).key:
            jobs.undo(state.jobs, serial, undone)
        yield 1
    state.keys.counters.revision = revision
    yield from state.outcomes.forget_after(revision)


def start_new_cluster(state: State, node: int, disk: int, wall_ms: float) -> Steps[None]:
    keys, old = state.keys, state.position
    hlc = hybrid.after(old.hlc, wall_ms)
    for lease in keys.leases_in_use():
        yield from keys.delete_leased(lease, hlc, expired=True)
    for table in map(state.tables.open, _ENDED + _MADE_ANEW):
        for key, _ in table.items(_EVERYTHING):
            table.delete(key)
            yield 1
    yield from jobs.line_up(state.jobs, old.time_ms)
    for quota in state.quotas.all:  # Lining the jobs up again has counted them twice.
        quota.used = yield from quota_commands.measure(state, quota.prefix)
    counters, leases = keys.counters, state.leases.counters
    # This machine's clock may be slow, so use the old cluster's if that is later. In microseconds
    # it is above every revision of that cluster.
    now_us = max(int(wall_ms * 1000), (hybrid.wall_ms(old.hlc) + 1) * 1000)
    start = max(now_us, counters.revision + 1, leases.last_number + 1)
    counters.revision = counters.floor = leases.last_number = start
    counters.floor_hlc, leases.live = hlc, 0
    state.position = first_position(node, disk, hlc, old.time_ms)


def first_position(node: int, disk: int, hlc: int, time_ms: int) -> Position:
    # Not entry 1: a node that joins would take that to mean that the state is empty.
    membership = Membership(2, {node: disk}, {node: ""}, level=levels.NEWEST)
    return Position(2, 0, hlc, time_ms, membership)
