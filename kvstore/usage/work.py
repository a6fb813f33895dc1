"""What a request asks for, as far as rates, samples and the log need to know."""

from kvstore.api import operations as ops
from kvstore.api.errors import quoted

# An action; a key that is read; or a few words for a request that has no key to show, such as one
# on a session, whose name may be a secret.
Work = ops.Action | bytes | str

# These only keep or give up what a client already has. Refusing one would cost it a lock or a job.
_EXEMPT = {ops.Renew, ops.Revoke, ops.Release, ops.Ack, ops.Retry, ops.Extend}
_KEY_FIELDS = "key", "span", "range", "prefix", "queue", "name", "lock"
_NAME_NO_KEY = str, ops.CreateToken


def cost_of(work: Work) -> int:
    """How many operations count toward a rate. Of a transaction's branches, the larger counts."""
    if isinstance(work, ops.Batch):
        return sum(map(cost_of, work.operations))
    if isinstance(work, ops.Txn):
        least = 1 if work.conditions else 0  # They read keys, whatever the branches hold.
        return max(least, sum(map(cost_of, work.then)), sum(map(cost_of, work.otherwise or ())))
    return 0 if type(work) in _EXEMPT else 1


def key_of(part: Work | ops.Condition) -> bytes | None:
    """The key, the start of the range, or the lock or queue that it names first."""
    if isinstance(part, bytes):
        return part
    if isinstance(part, ops.Batch):
        return key_of(part.operations[0]) if part.operations else None
    if isinstance(part, ops.Txn):
        parts = part.then or part.otherwise or part.conditions
        return key_of(parts[0]) if parts else None
    for field in () if isinstance(part, _NAME_NO_KEY) else _KEY_FIELDS:
        if (span := getattr(part, field, None)) is not None:
            return span.start if isinstance(span, ops.Range) else bytes(span)
    return None


def describe(work: Work) -> str:
    """For the log. It never shows a value."""
    if isinstance(work, str):
        return work
    name = "Get" if isinstance(work, bytes) else type(work).__name__
    if isinstance(work, ops.Batch):
        name = f"Batch of {len(work.operations)}, first"
    return name if (key := key_of(work)) is None else f"{name} {quoted(key)}"
