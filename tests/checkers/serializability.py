"""Decide whether transactions on append-only lists are strictly serializable, as Elle does.

An operation's `value` is its steps: ["append", list, element] or ["read", list, None]. If it
succeeded, its `result` is the same with what each read found. No element is appended twice.

The longest read of a list shows the order of its appends. That gives edges between transactions:
`ww` to the next appender, `wr` from the last appender that a read saw, and `rw` from a read to the
first that it missed. With edges for real time, any cycle means that there is no serial order.
"""

from collections import defaultdict, deque
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from tests.faults.history import Operation, Violation

_STARTS_MAX = 50  # Transactions from which a shorter cycle is looked for.


class _Read(NamedTuple):
    op: Operation
    key: str
    found: list
    own: list  # What the transaction had appended to the list by then.


def check(operations):
    appends = defaultdict(dict)  # By list and transaction: its elements.
    writers = defaultdict(dict)  # By list and element.
    for op in operations:
        for verb, key, element in op.value:
            if verb == "append":
                appends[key].setdefault(op, []).append(element)
                writers[key][element] = op
    reads = [read for op in operations if op.ok for read in _reads(op)]
    longest = {read.key: read for read in sorted(reads, key=lambda read: len(read.found))}
    flaws = {}  # One for each list, since later reads repeat it.
    for read in reads:
        flaw = _flaw(read, writers[read.key], appends[read.key])
        if flaw := flaw or _disagreement(read, longest[read.key]):
            flaws.setdefault(read.key, flaw)
    if flaws:
        return list(flaws.values())
    shown = {writers[key][element] for key, read in longest.items() for element in read.found}
    edges = {op: {} for op in operations if op.ok or op in shown}  # Those known to have committed.
    _add_dependencies(edges, reads, longest, writers)
    _add_real_time(edges)
    return _cycles(edges)


def _reads(op):
    own = defaultdict(list)
    for verb, key, value in op.result:
        if verb == "append":
            own[key].append(value)
        else:
            yield _Read(op, key, value, list(own[key]))


def _flaw(read, writers, appends):
    op, key, found, own = read
    if len(set(found)) < len(found):
        return Violation(f"duplicate: {key} has an element twice", [op])
    if strays := [element for element in found if element not in writers]:
        return Violation(f"garbage read: nobody appended {strays} to {key}", [op])
    others = found[: len(found) - len(own)]
    if others + own != found or any(writers[element] is op for element in others):
        return Violation(f"internal: {key} should end with the transaction's own {own}", [op])
    at = 0
    while at < len(others):
        writer = writers[others[at]]
        if writer.failed:
            return Violation(f"aborted read: {key} has {others[at]}, which failed", [writer, op])
        whole = appends[writer]
        if others[at : at + len(whole)] != whole:
            return Violation(f"intermediate read: {key} has a part of {whole}", [writer, op])
        at += len(whole)
    return None


def _disagreement(read, longest):
    if longest.found[: len(read.found)] != read.found:
        message = f"incompatible orders: neither read of {read.key} is a prefix of the other"
        return Violation(message, [read.op, longest.op])
    return None


def _add_dependencies(edges, reads, longest, writers):
    unread = {}  # By list: appenders that come after all the others, in an order that is unknown.

    def link(before, after, why):
        if before is not after:
            edges[before].setdefault(after, why)

    for key, read in longest.items():
        order = [writers[key][element] for element in read.found]
        unread[key] = [op for op in writers[key].values() if op in edges and op not in order]
        last_to_unread = [(last, op) for last in order[-1:] for op in unread[key]]
        for before, after in [*pairwise(order), *last_to_unread]:
            link(before, after, f"ww {key}")
    for op, key, found, own in reads:
        order, seen = longest[key].found, len(found) - len(own)
        if seen:
            link(writers[key][order[seen - 1]], op, f"wr {key}")
        for missed in [writers[key][order[seen]]] if seen < len(order) else unread[key]:
            link(op, missed, f"rw {key}")


def _add_real_time(edges):
    """Only from the latest to have completed: the earlier ones reach those."""
    events = [(op.invoked, False, op) for op in edges]
    events += [(op.completed, True, op) for op in edges if op.ok]
    latest = []
    for _, completes, op in sorted(events, key=lambda event: event[:2]):
        if completes:
            latest = [*(other for other in latest if other.completed >= op.invoked), op]
        else:
            for other in latest:
                edges[other].setdefault(op, "real time")


def _cycles(edges):
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        found = (_shortest_cycle(edges, start) for start in error.args[1][:_STARTS_MAX])
        cycle = min(map(_without_detours, found), key=len)
        whys = [edges[a].get(b, "real time") for a, b in pairwise([*cycle, cycle[0]])]
        message = "not strictly serializable: each must precede the next, and the last the first"
        return [Violation(f"{message} ({', '.join(whys)})", cycle)]
    return []


def _shortest_cycle(edges, start):
    paths, queue = {start: [start]}, deque([start])
    while start not in edges[op := queue.popleft()]:
        for after in edges[op]:
            if after not in paths:
                paths[after] = [*paths[op], after]
                queue.append(after)
    return paths[op]


def _without_detours(cycle):
    """Leaves out each transaction whose neighbours are ordered by real time anyway."""
    for op in list(cycle):
        at = cycle.index(op)
        if cycle[at - 1].settled < cycle[(at + 1) % len(cycle)].invoked:
            del cycle[at]
    return cycle
