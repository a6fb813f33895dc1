"""Keep a token that may only read from holding up those that may write.

A transaction is a mere reader of the keys that its token may not write. It is aborted once a writer
of such keys has waited 2 s for mere readers in all, or once it has itself kept writers waiting that
long. So neither a relay of readers, nor writers that give up and come back, can stretch the wait.
"""

from collections.abc import Iterable

from kvstore.api import limits
from kvstore.api.operations import Range
from kvstore.state.access import AccessToken
from kvstore.transactions.locks import LockTable, Owner

_PATIENCE_MS = 1000 * limits.WRITER_WAIT_S


def overdue(
    locks: LockTable, owners: Iterable[tuple[Owner, AccessToken]], since_ms: float, now_ms: float
) -> dict[Owner, Range]:
    """Count the waiting since the last call. Returns whom to abort, each with the keys at issue."""
    waiting: dict[Owner, float] = {}
    found = {}
    for owner, token in owners:
        longest_ms = 0.0
        for request, keys in locks.writers_behind(owner):
            if token.may_write(keys):
                continue
            waiting[request.owner] = ms = now_ms - max(since_ms, request.queued_ms)
            longest_ms = max(longest_ms, ms)
            if max(request.owner.waited_ms, owner.held_up_ms) + ms >= _PATIENCE_MS:
                found[owner] = keys
        owner.held_up_ms += longest_ms
    for writer, ms in waiting.items():
        writer.waited_ms += ms
    return found
