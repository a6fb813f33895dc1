"""What transactions would have seen, had they run one at a time on a dict."""

from dataclasses import dataclass, field

from kvstore.api import operations as ops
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
    keys = {}
    for run in sorted(runs, key=lambda run: (run.revision, not run.wrote)):
        names = (b"%016d-%05d" % (run.revision, number) for number in range(100_000))
        expected = [_apply(operation, keys, names) for operation in run.operations]
        for operation, result, wanted in zip(run.operations, run.results, expected, strict=False):
            detail = f"{run.name}, at {run.revision}, got {result} for {operation}, not {wanted}"
            require(gist(result) == wanted, "serializability", detail)
    return keys


def gist(result):
    """An operation's result, without its revisions and timestamps."""
    if "entries" in result:
        return [(entry["key"].encode(), entry["value"]) for entry in result["entries"]]
    if "entry" in result:
        return result["entry"] and result["entry"]["value"]
    return result.get("value", result.get("deleted"))


def _apply(operation, keys, names):
    match operation:
        case ops.Get(key):
            return keys.get(key)
        case ops.List(span, limit, reverse):
            return [(key, keys[key]) for key in sorted(_within(span, keys), reverse=reverse)][
                :limit
            ]
        case ops.Put(key, value):
            keys[key] = int(value)
        case ops.Append(prefix, value):
            keys[prefix + next(names)] = int(value)
        case ops.Add(key, by):
            keys[key] = keys.get(key, 0) + by
            return keys[key]
        case ops.Delete(key):
            return int(keys.pop(key, None) is not None)
        case ops.DeleteRange(span):
            return len([keys.pop(key) for key in _within(span, keys)])
    return None


def _within(span, keys):
    return [key for key in keys if span.start <= key < span.end]
