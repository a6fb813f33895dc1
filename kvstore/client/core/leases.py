"""Keep a lease alive, and know when it can no longer be counted on.

A lease lasts at least its `ttl` from when its last successful renewal was sent. It counts as lost a
little sooner than that, and for good. Loss is read from the clock by whoever asks, so neither a
renewal that hangs nor a busy event loop can delay it.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic

from kvstore.api.errors import InvalidRequest, KVError, LeaseNotFound, Unavailable
from kvstore.client.core import clean_up
from kvstore.client.core.effects import Job, Kind, Plan, Sleep, Spawn, WaitForJob
from kvstore.client.core.encoding import Duration, Json, encode, seconds
from kvstore.client.core.sender import Sender, new_idempotency_key
from kvstore.client.errors import LockLost
from kvstore.client.results import decode_object

# As shares of the `ttl`.
MARGIN = 0.2  # For the holder to stop, and for clocks that run at different rates.
_RENEW_EVERY = 0.25

_RETRY_PAUSE_S = 0.02
_CLOCK_CHECK_S = 1  # The longest wait, because a sleep does not count the time of a suspend.
_REVOKE_S_MIN = 1  # The time allowed for revoking a lease that has probably expired already.
_GRANTS_MAX = _FIRST_RENEWALS_MAX = 3

_now: Callable[[], float] = monotonic
if hasattr(time, "CLOCK_BOOTTIME"):  # Unlike Linux's monotonic clock, it runs during a suspend.
    _now = partial(time.clock_gettime, time.CLOCK_BOOTTIME)


class LeaseKeeper:
    """Takes a lease at `enter`, renews it in the background, and revokes it at `leave`.

    Call `leave` after `enter` has raised too, and again after `leave` itself was interrupted.
    """

    def __init__(self, sender: Sender, ttl: Duration) -> None:
        if not 0 < (ttl_s := seconds(ttl)) < inf:
            raise InvalidRequest(f"ttl is a number of seconds above 0, not {ttl_s!r}")
        self.id = ""
        self.ttl_s = ttl_s
        self._sender = sender
        self._renewed_at = -inf
        self._renewer: Job | None = None
        self._grant_key: str | None = None  # Of a grant that may have been made.
        self._entered = self._left = self._lost = False
        self._has_begun_revoking = self._is_given_back = False

    def is_lost(self) -> bool:
        if self._entered and not self._left and self._safe_s() <= 0:
            self._lost = True
        return self._lost

    def seconds_left(self) -> float:
        return min(self._safe_s(), 0) if self.is_lost() else self._safe_s()

    def wait_until_lost(self, timeout_s: float | None = None) -> Plan[bool]:
        """Wait for the loss, for at most `timeout_s`. False if the block is left first."""
        deadline = inf if timeout_s is None else monotonic() + timeout_s
        while not (self.is_lost() or self._left) and (left_s := deadline - monotonic()) > 0:
            wait_s = max(0, min(left_s, self._safe_s(), _CLOCK_CHECK_S))
            renewer = self._renewer
            yield WaitForJob(renewer, wait_s) if renewer and not renewer.done() else Sleep(wait_s)
        return self._lost

    def enter(self) -> Plan[None]:
        for _ in range(_GRANTS_MAX):
            self.id, self._renewed_at = "", _now()
            self._grant_key = new_idempotency_key()
            yield from self._grant()
            if (
                self._safe_s() > 0
            ):  # Or else this may be a repeat's reply, of a lease that has ended.
                break
        self._renewer = yield Spawn(self._keep_renewing())
        yield from self._acquire()
        yield from self._renew_if_nearly_lost()
        self._entered = True

    def leave(self, error: BaseException | None) -> Plan[None]:
        """`error` is what the block raised. A loss replaces it, unless it is a cancellation."""
        if self._is_given_back:
            return
        self.is_lost()  # Records a loss, which it no longer does once `_left` is set.
        self._left = True
        try:
            yield from clean_up.despite_interrupts(self._revoke)
        except BaseException as interrupt:
            # Unless the plan was dropped, the revocation goes on in the background.
            self._is_given_back = not isinstance(interrupt, GeneratorExit)
            raise
        self._is_given_back = True
        if self._entered and self._lost and isinstance(error, Exception | None):
            raise LockLost(f"{self._describe()} was lost before its block ended") from error

    def _grant(self, deadline: float | None = None) -> Plan[None]:
        """Repeating this finds the same lease, so one whose reply was missed can be revoked."""
        assert self._grant_key
        body, headers = encode({"ttl": self.ttl_s}), {"Idempotency-Key": self._grant_key}
        try:
            self.id = yield from self._sender.request(
                Kind.READ, "POST", "/v1/leases", body, _id_in, headers=headers, deadline=deadline
            )
        except KVError:
            self._grant_key = None
            raise

    def _acquire(self) -> Plan[None]:
        """Take whatever is to be held under the lease."""
        yield from ()

    def _describe(self) -> str:
        return f"the lease {self.id}"

    def _safe_s(self) -> float:
        """How much longer the lease can be counted on, if no renewal succeeds."""
        return self._renewed_at + (1 - MARGIN) * self.ttl_s - _now()

    def _keep_renewing(self) -> Plan[None]:
        every_s = _RENEW_EVERY * self.ttl_s
        while not (self.is_lost() or self._left):
            if (due_s := self._renewed_at + every_s - _now()) > 0:
                yield Sleep(min(due_s, _CLOCK_CHECK_S))
                continue
            try:  # Give up early: a renewal counts from when it was sent, so a new one gains more.
                yield from self._renew(monotonic() + min(every_s, self._sender.timeout_s))
            except LeaseNotFound:
                self._lost |= not self._left
                return
            except KVError:
                yield Sleep(_RETRY_PAUSE_S)

    def _renew(self, deadline: float | None = None) -> Plan[None]:
        sent_at = _now()
        yield from self._post(f"/v1/leases/{self.id}/renew", None, deadline)
        if not self.is_lost():
            self._renewed_at = max(self._renewed_at, sent_at)

    def _renew_if_nearly_lost(self) -> Plan[None]:
        """A slow start, as during an election, must not leave the block too little time."""
        for _ in range(_FIRST_RENEWALS_MAX):
            if self._safe_s() > _RENEW_EVERY * self.ttl_s and not self._lost:
                return
            yield from self._renew()
        raise Unavailable(f"the cluster answers too slowly to keep a ttl of {self.ttl_s} s")

    def _revoke(self) -> Plan[None]:
        """If this fails, the lease still ends by itself."""
        if self._renewer:
            self._renewer.cancel()
        is_repeat, self._has_begun_revoking = self._has_begun_revoking, True
        with suppress(KVError):
            if self._grant_key and not self.id:
                yield from self._grant(monotonic() + clean_up.WAIT_S)
            if self.id:
                yield from self._delete(may_be_gone=is_repeat)

    def _delete(self, may_be_gone: bool) -> Plan[None]:
        deadline = monotonic() + min(max(self._safe_s(), _REVOKE_S_MIN), self._sender.timeout_s)
        try:
            yield from self._sender.request(
                Kind.WRITE,
                "DELETE",
                f"/v1/leases/{self.id}",
                None,
                decode_object,
                deadline=deadline,
            )
        except LeaseNotFound:
            # If it cannot have expired, someone revoked it.
            self._lost |= self._safe_s() > 0 and not may_be_gone

    def _post(
        self, path: str, fields: Json | None, deadline: float | None = None, long_poll_s: float = 0
    ) -> Plan[Json]:
        """None of these needs an idempotency key: a repeat does no harm."""
        body = encode(fields) if fields else None
        return self._sender.request(
            Kind.READ, "POST", path, body, decode_object, deadline=deadline, long_poll_s=long_poll_s
        )


def _id_in(body: bytes) -> str:
    return str(decode_object(body)["id"])
