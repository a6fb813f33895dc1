"""Set and remove quotas."""

from kvstore.api.errors import quoted
from kvstore.api.operations import Range, SetQuota
from kvstore.state import audit
from kvstore.state.quotas import Quota
from kvstore.state.results import DONE, Deleted, Result
from kvstore.state.state import State
from kvstore.state.steps import Steps


def run(action: SetQuota, state: State, token: int) -> Steps[Result]:
    prefix, actor = action.prefix, audit.holder_of(state.access.tokens.get(token))
    if action.bytes_max is None:
        if existed := state.quotas.remove(prefix):
            state.audit.append(audit.line(actor, f"removed the quota on {quoted(prefix)}"))
        return Deleted(int(existed))
    state.quotas.set(Quota(prefix, action.bytes_max, (yield from measure(state, prefix))))
    deed = f"set the quota on {quoted(prefix)} to {action.bytes_max:,} bytes"
    state.audit.append(audit.line(actor, deed))
    return DONE


def measure(state: State, prefix: bytes) -> Steps[int]:
    """The bytes that count toward a quota. Nothing may be written until it returns."""
    assert state.keys.counts
    names = Range.of_prefix(prefix)
    of_keys = yield from state.keys.counts.measure(names, with_bytes=True)
    return of_keys.bytes + (yield from state.jobs.bytes_in(names))
