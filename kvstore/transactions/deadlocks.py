"""Find cycles in the waits-for graph.

The graph is not stored: its edges are read off the lock table. A cycle can only be closed by a new
wait, so a search from each new waiter finds every deadlock the moment it forms.
"""

from kvstore.transactions.locks import Blocker, LockTable, Owner


def find_cycle(table: LockTable, start: Owner) -> dict[Owner, Blocker]:
    """Each owner on a cycle through `start`, with what it waits for. Empty if there is none."""
    # It is on a cycle only if it both waits and is waited for.
    if not start.request or not table.is_awaited(start):
        return {}
    seen = {start}
    path = [(start, table.blockers(start.request))]
    edges: dict[Owner, Blocker] = {}
    while path:
        waiter, blockers = path[-1]
        if (blocker := next(blockers, None)) is None:
            path.pop()
            edges.pop(waiter, None)
            continue
        edges[waiter], other = blocker, blocker[0]
        if other is start:
            return edges
        if other.request and other not in seen:
            seen.add(other)
            path.append((other, table.blockers(other.request)))
    return {}


def victim_of(cycle: dict[Owner, Blocker]) -> Owner:
    """The youngest transaction. A plain write holds nothing, so it is never a cycle alone."""
    return max((owner for owner in cycle if owner.transaction), key=lambda owner: owner.timestamp)
