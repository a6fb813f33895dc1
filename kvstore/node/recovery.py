"""Rebuild the log at start-up, and refuse a directory that does not fit the flags."""

from random import Random

from kvstore.storage.errors import Damaged, StorageError
from kvstore.storage.wal import Wal
from kvstore_cluster.context import InitialPeers
from kvstore_cluster.records import Entry, HardState, Position
from kvstore_cluster.timers import Timers
from kvstore_cluster.total_order.log import Log, LogGap

_FIRST_MEMBERSHIP_MAX = 2  # Bootstrap sets it in entry 1, and a restore in entry 2.


def recover_log(
    wal: Wal[Entry],
    state: Position,
    node_id: int,
    initial_peers: InitialPeers,
    random: Random,
    timers: Timers,
) -> Log:
    log = Log(HardState(node_id, disk=0), wal.read, timers.cache_bytes_max)
    for record in wal.recover():
        log.replay(record)
    if state.index and not log.hard_state.cluster:
        raise Damaged("the log is missing, and with it this node's promises")
    if not log.hard_state.disk:
        log.write(
            HardState(node_id, disk=random.randrange(1, 1 << 63), cluster=initial_peers.cluster)
        )
    try:
        log.rest_on(state)
    except LogGap as gap:
        raise Damaged(f"data is missing: {gap}") from None
    if log.hard_state.node != node_id:
        raise StorageError(f"this data directory is node {log.hard_state.node}'s, not {node_id}'s")
    if initial_peers.wanted and log.hard_state.cluster not in (0, initial_peers.wanted):
        raise StorageError(
            f"this data directory belongs to cluster {log.hard_state.cluster:016x}, "
            f"but --cluster is {initial_peers.wanted:016x}; check both"
        )
    members, named = sorted(log.membership.addresses), sorted(initial_peers.addresses)
    # Once the membership has changed, the flags may just be older or newer than it.
    alone = log.membership.disks == {node_id: log.hard_state.disk}
    members_index = log.membership.members_index or log.membership.index
    if (
        alone
        and members_index <= _FIRST_MEMBERSHIP_MAX
        and len(named) > 1
        and not initial_peers.wanted
    ):
        raise StorageError(
            f"this data directory belongs to a cluster of nodes {members}, "
            f"but the flags name nodes {named}; start it with "
            f"--cluster {log.hard_state.cluster:016x}, and the others with --join"
        )
    return log
