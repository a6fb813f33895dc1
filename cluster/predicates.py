"""Decide Possibly and Definitely for a global predicate (Cooper and Marzullo, 1991).

Nobody sees the states of all the nodes at one instant. What their traces do fix is the consistent
cuts: those that hold the causes of each event that they hold. The cuts form a lattice, and the run
took one of the paths from its bottom to its top, an event at a time. A predicate holds *possibly*
if it is true at some cut, and *definitely* if every path meets such a cut.

Both walk the lattice a level at a time. With n nodes of k events each it can have (k + 1)^n cuts,
so trace only the changes that the predicate is about.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from kvstore_cluster.clocks.vector import Vector, covers

S = TypeVar("S")


@dataclass(frozen=True)
class Event(Generic[S]):
    vector: Vector  # By node: how many of its events are causes of this one, or are this one.
    state: S  # Of its node, from now until that node's next event.


Traces = Mapping[int, Sequence[Event[S]]]
Predicate = Callable[[dict[int, S]], bool]  # Of states by node. A node has none before its first.
Cut = Vector  # By node: how many of its events have happened.


def possibly(traces: Traces[S], predicate: Predicate[S]) -> Cut | None:
    """An earliest consistent cut at which the predicate is true, if there is one."""
    return next((cut for cut in cuts(traces) if predicate(states_at(traces, cut))), None)


def definitely(traces: Traces[S], predicate: Predicate[S]) -> bool:
    """Whether the predicate was true at some time, in whichever order the events happened."""
    avoiding = _walk(traces, lambda cut: not predicate(states_at(traces, cut)))
    return _top(traces) not in avoiding


def cuts(traces: Traces[S]) -> Iterator[Cut]:
    """Every consistent cut, those with fewer events first."""
    return _walk(traces, lambda cut: True)


def states_at(traces: Traces[S], cut: Cut) -> dict[int, S]:
    return {node: traces[node][count - 1].state for node, count in cut.items() if count}


def _walk(traces: Traces[S], passable: Callable[[Cut], bool]) -> Iterator[Cut]:
    """The cuts that can be reached from the bottom through passable ones alone."""
    _check(traces)
    level = [dict.fromkeys(traces, 0)]
    while level := [cut for cut in level if passable(cut)]:
        yield from level
        above = {tuple(up.values()): up for cut in level for up in _successors(traces, cut)}
        level = list(above.values())


def _successors(traces: Traces[S], cut: Cut) -> Iterator[Cut]:
    for node, count in cut.items():
        above = cut | {node: count + 1}
        if count < len(traces[node]) and covers(above, traces[node][count].vector):
            yield above


def _top(traces: Traces[S]) -> Cut:
    return {node: len(trace) for node, trace in traces.items()}


def _check(traces: Traces[S]) -> None:
    """A walk of broken traces would end early, and so find nothing where it never looked."""
    for node, trace in traces.items():
        for count, event in enumerate(trace, 1):
            if event.vector.get(node) != count:
                raise ValueError(f"event {count} of node {node} is stamped {event.vector}")
    cut = dict.fromkeys(traces, 0)
    while above := next(_successors(traces, cut), None):
        cut = above
    if cut != _top(traces):
        raise ValueError(f"each event after {cut} has a cause that is missing, or follows it")
