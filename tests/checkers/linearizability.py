"""Decide whether each key's operations fit one order that respects real time and a model.

This is Wing and Gong's search in Lowe's just-in-time form. It walks through the history, and keeps
every configuration that the object could be in. An operation is placed only when a completion
forces it, and a configuration that is reached twice is explored once.

An operation whose outcome is unknown stays open for ever, and need not be placed. Two things keep
those cheap. A configuration is dropped if another differs only in having used up fewer of them.
And of those that would do the same thing, only the earliest is tried.
"""

from collections import defaultdict, deque
from itertools import count

from tests.faults.history import Violation

IMPOSSIBLE = object()
_UNSEEN = object()
_CONTEXT = 6  # Operations shown before the one that does not fit.


class Register:
    """`read` gives the value, `write` sets it, and `swap` of [old, new] tells whether it did."""

    initial = None

    def __init__(self, operations):
        self._asked_about = {op.result for op in operations if op.kind == "read"}
        self._asked_about |= {op.value[0] for op in operations if op.kind == "swap"}

    def action(self, op):
        if op.kind == "read":
            return "is", op.result, None
        if op.kind == "write":
            return "set", None, self._blurred(op.value)
        old, new = op.value
        return ("is not", old, None) if op.result is False else ("swap", old, self._blurred(new))

    def step(self, state, action):
        verb, old, new = action
        if verb != "set" and (state == old) == (verb == "is not"):
            return IMPOSSIBLE
        return new if verb in ("set", "swap") else state

    def _blurred(self, value):
        """Values that nobody read or compared with cannot be told apart."""
        return value if value in self._asked_about else _UNSEEN


class Counter:
    """`read` gives the total, and `add` gives the total that it made."""

    initial = 0

    def __init__(self, operations):
        pass

    def action(self, op):
        return op.value if op.kind == "add" else 0, op.result

    def step(self, state, action):
        amount, total = action
        return state + amount if total in (None, state + amount) else IMPOSSIBLE


def check(operations, model):
    """At most one violation for each key: the first completion that no order explains."""
    by_key = defaultdict(list)
    for op in operations:
        if op.ok or not (op.failed or op.kind == "read"):
            by_key[op.key].append(op)
    misfits = (_Search(model(ops)).first_misfit(ops) for ops in by_key.values())
    return [
        Violation(f"{op.key} is not linearizable: no order explains the last of these", around)
        for op in misfits
        if op and (around := _around(op, by_key[op.key]))
    ]


def _around(misfit, operations):
    earlier = [op for op in operations if op.invoked <= misfit.completed and op is not misfit]
    earlier.sort(key=lambda op: op.invoked)
    writes = [op for op in earlier if op.ok and op.kind != "read" and op.result is not False]
    shown = {*earlier[-_CONTEXT:], *writes[-2:]}
    return [*(op for op in earlier if op in shown), misfit]


class _Search:
    """A configuration is a state, the open operations placed so far, and the unknown ones used."""

    def __init__(self, model):
        self._model = model
        self._open = {}  # The action of each operation that will succeed.
        self._unknown = defaultdict(list)  # By action: a bit for each operation, earliest first.

    def first_misfit(self, operations):
        events = [(op.invoked, False, op) for op in operations]
        events += [(op.completed, True, op) for op in operations if op.ok]
        configurations, numbers = [(self._model.initial, frozenset(), 0)], count()
        for _, completes, op in sorted(events, key=lambda event: event[:2]):
            if completes:
                if not (configurations := self._place(op, configurations)):
                    return op
                del self._open[op]
            elif op.ok:
                self._open[op] = self._model.action(op)
            else:
                self._unknown[self._model.action(op)].append(1 << next(numbers))
        return None

    def _place(self, op, configurations):
        seen, results = _Frontier(), _Frontier()
        queue = deque(filter(seen.add, configurations))
        while queue:
            state, placed, used = queue.popleft()
            if op in placed:
                results.add((state, placed - {op}, used))
            else:
                queue.extend(filter(seen.add, self._successors(state, placed, used)))
        return list(results)

    def _successors(self, state, placed, used):
        step = self._model.step
        for op, action in self._open.items():
            if op not in placed and (after := step(state, action)) is not IMPOSSIBLE:
                yield after, placed | {op}, used
        for action, bits in self._unknown.items():
            if not bits[-1] & used and (after := step(state, action)) is not IMPOSSIBLE:
                yield after, placed, used | next(bit for bit in bits if not bit & used)


class _Frontier:
    """Configurations, less those that have only used up more unknown operations than another."""

    def __init__(self):
        self._used = defaultdict(list)

    def add(self, configuration):
        state, placed, used = configuration
        rivals = self._used[state, placed]
        if any(rival & used == rival for rival in rivals):
            return False
        rivals[:] = [*(rival for rival in rivals if rival & used != used), used]
        return True

    def __iter__(self):
        return ((*place, used) for place, rivals in self._used.items() for used in rivals)
