"""A node's place in its cluster, and its data, as metrics. They agree with `/v1/status`."""

from kvstore.api.version import __version__
from kvstore.metrics.measures import Metric, counter, gauge, histogram
from kvstore.node import status
from kvstore.node.node import Node

_ROLES = ("primary", "replica", "electing", "joining")


def measure(node: Node) -> list[Metric]:
    view = status.describe(node.member, node.state, {})
    return [*_of_cluster(view), *_of_progress(node, view), *_of_clients(node), *_of_queues(node)]


def _of_cluster(view: status.Status) -> list[Metric]:
    members = view.members
    me = next(member for member in members if member.id == view.id)
    return [
        gauge(
            "info",
            "Always 1. The labels say which node this is.",
            {(view.id, view.cluster or "", __version__): 1},
            *("node", "cluster_id", "version"),
        ),
        gauge(
            "role",
            "1 for this node's role, and 0 for the others.",
            {(role,): role == view.role for role in _ROLES},
            "role",
        ),
        counter(
            "elections_total",
            "Elections that the cluster has begun, hand-overs included. This is its epoch.",
            view.epoch or None,  # Or a node that joins would seem to have seen them all at once.
        ),
        gauge("can_lose", "How many more voters may fail before writes stop.", view.can_lose),
        gauge("voters", "Members that vote.", sum(member.voting for member in members)),
        gauge(
            "member_reachable",
            "Whether this node and the member hear each other.",
            {(member.id,): member.reachable for member in members},
            "member",
        ),
        gauge(
            "member_lag_entries",
            "Log entries that a reachable member has yet to apply.",
            {(member.id,): member.lag for member in members if member.lag is not None},
            "member",
        ),
        gauge(
            "clock_offset_seconds",
            "The cluster's time less this machine's. Absent until the clock is set.",
            me.clock_offset,
        ),
        gauge(
            "clock_uncertainty_seconds",
            "How far this node's idea of the cluster's time may be off.",
            me.clock_uncertainty,
        ),
    ]


def _of_progress(node: Node, view: status.Status) -> list[Metric]:
    member, history_bytes = node.member, node.state.keys.counters.history_bytes
    return [
        gauge("revision", "The revision that this node has applied.", view.revision),
        gauge(
            "oldest_revision", "The oldest revision that can still be read.", view.oldest_revision
        ),
        gauge("history_bytes", "The size of the history that is kept.", history_bytes),
        gauge(
            "rival_founders",
            "Members whose flags would found a second cluster if they lost their disks.",
            len(member.bootstrap.rivals),
        ),
        gauge(
            "disk_stalled",
            "Whether a write to disk is overdue by ten election timeouts.",
            member.disk_is_stalled,
        ),
        gauge("disk_has_room", "Whether the disk has room for more.", member.node_info.has_room),
        gauge(
            "archive_lag_seconds",
            "The age of the oldest write that a restore from the archive would lack. Absent "
            "without --archive.",
            view.archive.lag if view.archive else None,
        ),
        gauge(
            "archive_failing",
            "Whether the archive's log, its full backup or its pruning last failed.",
            bool(view.archive.error) if view.archive else None,
        ),
    ]


def _of_clients(node: Node) -> list[Metric]:
    transactions, leases = node.transaction_metrics, node.state.leases.counters.live
    return [
        gauge("watchers", "Watches that are open on this node.", len(node.hub.watchers)),
        gauge("leases", "Leases that are live in the cluster.", leases),
        gauge(
            "transactions_open", "Interactive transactions open on this node.", transactions.open
        ),
        counter(
            "transaction_commits_total",
            "Interactive transactions that committed while this node was primary. One that "
            "begins and commits in a single request is not counted.",
            {(mode,): count for mode, count in transactions.commits.items()},
            "mode",
        ),
        counter(
            "transaction_aborts_total",
            "Interactive transactions that were aborted while this node was primary. The cause "
            "is conflict, deadlock, timeout (a step ran out of time), abandoned (idle or open "
            "for too long), condition (a false `if`), client (it aborted, or sent a malformed "
            "step), limit (too large, or short of memory), failover, or error.",
            {(mode, cause): count for (mode, cause), count in transactions.aborts.items()},
            *("mode", "cause"),
        ),
        histogram(
            "lock_wait_seconds",
            "Waits for a named lock, or for keys that a transaction has locked.",
            {
                ("named",): node.apply_loop.lock_waiters.times,
                ("transaction",): transactions.lock_waits,
            },
            "kind",
        ),
    ]


def _of_queues(node: Node) -> list[Metric]:
    jobs = node.state.jobs.counters
    return [
        gauge(
            "jobs",
            "Jobs in all the cluster's queues, with the dead letters.",
            {("ready",): jobs.ready, ("delayed",): jobs.delayed, ("taken",): jobs.taken},
            "state",
        ),
        gauge("dead_letters", "Jobs in the queues of dead letters.", jobs.dead),
        gauge(
            "takes_waiting",
            "Takes on this node that wait for a job.",
            len(node.apply_loop.take_waiters),
        ),
    ]
