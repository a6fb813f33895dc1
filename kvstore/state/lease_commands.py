"""The commands on leases and locks, and expiry."""

from msgspec import Struct

from kvstore.api import limits
from kvstore.api.errors import KVError, Overloaded, quoted
from kvstore.api.operations import (
    Acquire,
    Expiry,
    Grant,
    Put,
    Release,
    Renew,
    Revoke,
    ValueType,
    Withdraw,
    mark_of,
)
from kvstore.state import audit
from kvstore.state.access import AuthorizedCommand
from kvstore.state.budget import Budget
from kvstore.state.leases import Lease
from kvstore.state.locks import Claim
from kvstore.state.quotas import Quotas
from kvstore.state.results import DONE, Claimed, LeaseEnded, LeaseTime, Outcome, Released, Result
from kvstore.state.state import State
from kvstore.state.steps import Steps
from kvstore.state.view import View
from kvstore_cluster.records import Entry

Action = Grant | Revoke | Acquire | Release | Withdraw

_EXPIRIES_MAX = 5000  # Of each kind in one command, so that writes get their turn in between.


class Expire(Struct, array_like=True, tag=4, tag_field="op"):
    """End what is due: leases and waits by their entry's log time, and keys by the clock.

    Any entry runs the timers of jobs, so for those this only has to make one.
    """

    clock_ms: int


def check_limits(action: Grant | Acquire, state: State) -> None:
    """Ask before the command is sent. At apply, a refusal would be stored as its outcome."""
    makes_lease = isinstance(action, Grant) or not action.lease
    if makes_lease and state.leases.counters.live >= limits.LEASES_MAX:
        raise Overloaded(f"there are {limits.LEASES_MAX:,} leases; revoke some, or let them end")
    if isinstance(action, Acquire) and state.locks.waiters_ahead(action) >= limits.LOCK_WAITERS_MAX:
        raise Overloaded(f"{limits.LOCK_WAITERS_MAX:,} already wait for {quoted(action.name)}")


def renew(action: Renew, authorized: AuthorizedCommand, state: State, entry: Entry) -> Outcome:
    """By far the most common of these commands, and it needs no pause."""
    try:
        if authorized.leases:
            state.leases.check_owner(authorized.leases, authorized.token, only_renews=True)
        lease = state.leases.renew(action.lease, entry.time_ms)
    except KVError as error:
        return Outcome.of_error(error, state.revision)
    return Outcome(time_of(lease, entry.time_ms), state.revision)


def run(action: Action, state: State, entry: Entry, token: int = 0) -> Steps[Result]:
    leases, locks, time_ms, by = state.leases, state.locks, entry.time_ms, state.keys.author
    match action:
        case Grant():
            return time_of(leases.grant(action.ttl_ms, time_ms, action.id, token, by), time_ms)
        case Revoke():
            lease = leases.get(action.lease)
            _audit(f"ended lease {lease.id}", lease, token, state)
            yield from _end([lease], [], state, entry, expired=False)
            return LeaseEnded(lease.id, lease.ttl_ms)
        case Acquire():
            claim = locks.acquire(action, time_ms, token, by)
            if action.marked:
                yield from _mark(action.name, claim.lease, state, entry)
            return Claimed(claim.fence, claim.lease, claim.give_up_ms)
        case Release():
            name, owner = action.name, action.lease
            found = locks.claim_of(name, owner) if owner else locks.claim(name, action.fence)
            if found:
                if token:
                    deed = "ended the wait for" if found.is_waiting else "released"
                    what = f"{deed} the lock {quoted(name)}, fence {found.fence},"
                    _audit(what, leases.get(found.lease), token, state)
                yield from _drop(name, found, state, entry)
            if owner:
                yield from _unmark(name, owner, state, entry)
            return Released(found is not None and not found.is_waiting)
        case Withdraw():
            # Not if it was granted, or has asked again: its client may be back on another node.
            waiting = locks.claim(action.name, action.fence)
            if waiting and 0 < waiting.give_up_ms == action.give_up_ms:
                # The node sent this with no token, on behalf of the one that waited.
                state.keys.author = leases.get(waiting.lease).owner_name
                yield from _drop(action.name, waiting, state, entry)
            return DONE


def any_due(state: State, clock_ms: int, time_ms: int) -> bool:
    return (
        state.keys.expiries.any_due(clock_ms)
        or state.leases.deadlines.any_due(time_ms)
        or state.locks.waits.any_due(time_ms)
        or (state.jobs.has_timers and state.jobs.timers.any_due(time_ms))
        or state.access.next_expiry_ms <= clock_ms
    )


def expire(command: Expire, state: State, entry: Entry) -> Steps[None]:
    for token in state.access.expire(command.clock_ms):
        state.audit.append(audit.line(audit.holder_of(token), "expired"))
    state.vanished += yield from state.keys.expire(command.clock_ms, entry.hlc, _EXPIRIES_MAX)
    stirred = yield from state.locks.drop_overdue(entry.time_ms, _EXPIRIES_MAX)
    ended = yield from state.leases.due(entry.time_ms, _EXPIRIES_MAX)
    yield from _end(ended, stirred, state, entry, expired=True)


def time_of(lease: Lease, time_ms: int) -> LeaseTime:
    return LeaseTime(lease.id, lease.ttl_ms, min(max(lease.deadline_ms - time_ms, 0), lease.ttl_ms))


def _audit(deed: str, lease: Lease, token: int, state: State) -> None:
    """Note that a token has ended what was held under a lease, unless the lease is its own."""
    if token and token != lease.owner:
        actor, owner = state.access.tokens.get(token), audit.token(*state.owner_of(lease))
        state.audit.append(audit.line(audit.holder_of(actor), f"{deed} of {owner}"))


def _drop(name: bytes, claim: Claim, state: State, entry: Entry) -> Steps[None]:
    if claim.marked:
        yield from _unmark(name, claim.lease, state, entry)
    state.locks.drop(name, claim.fence)
    yield from state.locks.pass_on(name, entry.time_ms)


def _mark(name: bytes, lease: int, state: State, entry: Entry) -> Steps[None]:
    view, key = View(state, Budget(), entry.hlc), mark_of(name, lease)
    view.quotas = Quotas([])  # The claim has been made, so its mark cannot be refused.
    if not view.find(key):
        view.put(Put(key, b"", ValueType.TEXT, Expiry(lease=lease)))
        yield from view.commit()


def _unmark(name: bytes, lease: int, state: State, entry: Entry) -> Steps[None]:
    view, key = View(state, Budget(), entry.hlc), mark_of(name, lease)
    if found := view.find(key):
        view.delete(key, found)
        state.vanished.append(key)  # As with expiry, no transaction's lock was asked for it.
        yield from view.commit()


def _end(
    ended: list[Lease], stirred: list[bytes], state: State, entry: Entry, expired: bool
) -> Steps[None]:
    for lease in ended:
        state.vanished += yield from state.keys.delete_leased(lease.id, entry.hlc, expired)
        state.leases.remove(lease)
        stirred += yield from state.locks.drop_lease(lease.id)
        yield 2
    for name in dict.fromkeys(stirred):  # Only now, so that no lease that is ending gets a lock.
        yield from state.locks.pass_on(name, entry.time_ms)
