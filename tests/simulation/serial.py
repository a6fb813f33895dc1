"""What transactions would have seen, had they run one at a time on a dict."""

from dataclasses import dataclass, field

from kvstore.api import operations as ops
from kvstore.state.spans import contains
from tests.simulation.referee import require


@dataclass
class Run:
    """A transaction that took effect."""

    name: str
    operations: list = field(default_factory=list)
    results: list = field(default_factory=list)  # Short of the last step's, if its reply was lost.
    revision: int = 0
    wrote: bool = False


def replay(runs):
    """Check all results against the order of revisions, and return the keys at the end."""
    store = _Store()
    for run in sorted(runs, key=lambda run: (run.revision, not run.wrote)):
        expected = store.run(run)
        for operation, result, wanted in zip(run.operations, run.results, expected, strict=False):
            detail = f"{run.name}, at {run.revision}, got {result} for {operation}, not {wanted}"
            require(gist(result) == wanted, "serializability", detail)
    return store.keys


def gist(result):
    """An operation's result, without its revisions and timestamps."""
    if "entries" in result:
        return [(entry["key"].encode(), entry.get("value")) for entry in result["entries"]]
    if "ok" in result:
        return result["ok"], [gist(inner) for inner in result["results"]]
    if "entry" in result:
        return result["entry"] and result["entry"]["value"]
    return result.get("value", result.get("deleted", result.get("count")))


class _Store:
    def __init__(self):
        self.keys = {}
        self._changed = {}  # By key, deleted ones too: the revision of its last change.

    def run(self, run):
        self._revision, self._before = run.revision, dict(self.keys)
        self._names = (b"%016d-%05d" % (run.revision, number) for number in range(100_000))
        changed = dict(self._changed)
        results = [self._apply(operation) for operation in run.operations]
        for key in self._changed.keys() - self.keys.keys() - self._before.keys():
            self._changed[key] = changed.get(key, 0)  # It was made and deleted again.
        return results

    def _apply(self, operation):
        keys = self.keys
        match operation:
            case ops.Get(key):
                return keys.get(key)
            case ops.List(span, count_only=True):
                return len(_within(span, keys))
            case ops.List(span, limit, reverse) | ops.Scan(span, limit, reverse):
                found = sorted(_within(span, keys), reverse=reverse)[:limit]
                return [(key, None if operation.keys_only else keys[key]) for key in found]
            case ops.Txn(conditions, then, otherwise):
                ok = all(map(self._holds, conditions))
                return ok, [self._apply(inner) for inner in (then if ok else otherwise)]
            case ops.Put(key, value):
                self._write(key, int(value))
            case ops.Append(prefix, value):
                self._write(prefix + next(self._names), int(value))
            case ops.Add(key, by):
                self._write(key, keys.get(key, 0) + by)
                return keys[key]
            case ops.Delete(span) | ops.DeleteRange(span):
                return len([self._write(key, None) for key in _within(span, keys)])
        return None

    def _holds(self, condition):
        keys = self.keys
        match condition:
            case ops.KeyCondition(key, exists=bool(exists)):
                return (key in keys) == exists
            case ops.KeyCondition(key, revision=0):
                return key not in keys
            case ops.KeyCondition(key, equals=(value, _)):
                return keys.get(key) == int(value)
            case ops.KeyCondition(key, at_least=int(least)):
                return keys.get(key, 0) >= least
            case ops.KeyCondition(key, at_most=int(most)):
                return keys.get(key, 0) <= most
            case ops.RangeCondition(span, count_at_most=int(most)):
                return len(_within(span, keys)) <= most
            case ops.RangeCondition(span, unchanged_since=int(since)):
                return all(self._changed[key] <= since for key in _within(span, self._changed))
            case ops.Compare(span, ops.Field.VERSION, ops.Relation.EQUAL, 0):
                return not _within(span, self._before)
        raise NotImplementedError(condition)

    def _write(self, key, value):
        self.keys[key], self._changed[key] = value, self._revision
        if value is None:
            del self.keys[key]


def _within(span, keys):
    return [key for key in keys if contains(span, key)]
