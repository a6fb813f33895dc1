"""What the sender of a request may do. Each check raises `Forbidden` if it may not.

A refusal depends only on the request and the token, so it tells nothing about the data.
"""

from collections.abc import Iterable

from kvstore.api import operations as ops
from kvstore.api.errors import Forbidden, quoted
from kvstore.state.access import AccessToken, id_of
from kvstore.state.spans import Span, covers
from kvstore.transactions.footprint import Footprint


class _Prefixes:
    def __init__(self, prefixes: Iterable[bytes], verb: str) -> None:
        self.prefixes = tuple(sorted(prefixes))
        self._verb = verb
        self._ranges: list[ops.Range] = []  # Those that touch are joined.
        for keys in map(ops.Range.of_prefix, self.prefixes):
            if self._ranges and keys.start <= (last := self._ranges[-1]).end:
                self._ranges[-1] = ops.Range(last.start, max(last.end, keys.end))
            else:
                self._ranges.append(keys)

    def check(self, span: Span) -> None:
        if isinstance(span, bytes):
            if not span.startswith(self.prefixes):
                raise Forbidden(f"this token may not {self._verb} {quoted(span)}")
        elif not any(covers(keys, span) for keys in self._ranges):
            end = "the end" if span.end == ops.END else quoted(span.end)
            raise Forbidden(
                f"this token may not {self._verb} every key from {quoted(span.start)} to {end}"
            )


class Caller:
    """The holder of a token; or, with None, anyone at all while access control is off."""

    def __init__(self, token: AccessToken | None) -> None:
        self.token = token
        self.id = id_of(token.hash) if token else 0
        self.admin = token is None or token.admin
        self.max_rate = token.max_rate if token else 0
        permits = [ops.Permit(b"", False), ops.Permit(b"", True)]
        if token and not token.admin:
            permits = token.prefix_permits
        self._writable = _Prefixes((each.prefix for each in permits if each.write), "write")
        readable = _Prefixes((each.prefix for each in permits if not each.write), "read")
        self.readable_prefixes = readable.prefixes
        self.check_read, self.check_write = readable.check, self._writable.check

    def check_admin(self) -> None:
        if not self.admin:
            raise Forbidden("this needs an admin token")

    def check_update(self, span: Span) -> None:
        """For a change whose outcome tells what was there."""
        self.check_write(span)
        self.check_read(span)

    def check(
        self, action: ops.Action, conditions: Iterable[ops.Condition] = ()
    ) -> tuple[int, ...]:
        """Check all that an action might touch. Returns the leases that must be the caller's.

        Only apply can tell whose they are, since a lease may end and its id be taken again.
        """
        if self.admin:
            return ()
        if isinstance(action, ops.LeaseOrLockAction):
            return self._check_lease_or_lock(action)
        if isinstance(action, ops.Take):
            self.check_update(action.queue)
            return ()
        if isinstance(action, ops.Compact):
            if not (self.token and self.token.may_compact):
                raise Forbidden("this token may not compact")
            return ()
        if not isinstance(action, ops.Operation | ops.Batch):  # So a new kind starts out closed.
            self.check_admin()
        touched = Footprint().add_conditions(conditions).add(action)
        for span in (*touched.writes, *touched.appends, *touched.for_update):
            self.check_write(span)
        for span in (*touched.reads, *touched.past_reads, *touched.fenced):
            self.check_read(span)
        for operation in touched.jobs:
            self.check_write(operation.queue)
            if not isinstance(operation, ops.Enqueue):
                self.check_read(operation.queue)
        return tuple(sorted(set(touched.leases) - {0}))

    def _check_lease_or_lock(self, action: ops.LeaseOrLockAction) -> tuple[int, ...]:
        match action:
            case ops.Grant():
                if not self._writable.prefixes:
                    raise Forbidden("this token may write nothing, so it may not have a lease")
            case ops.Renew() | ops.Revoke():
                return (action.lease,)
            case ops.Acquire():
                self.check_update(action.name)
                return (action.lease,) if action.lease else ()
            case ops.Release() | ops.Withdraw():
                self.check_update(action.name)
            case _:
                self.check_admin()
        return ()


ANYONE = Caller(None)
