"""Get a request answered: resend it, to other nodes if need be, until its deadline.

A write is *in doubt* once a copy of it may have been applied without our having seen the reply.

Invariants: every copy of a write carries the same idempotency key, and goes to the same cluster.
Only the write's own outcome ends the doubt; any other ending raises `OutcomeUnknown`. So
`Unavailable` always means that nothing was changed. A write in doubt is resent only within its
`ResendWindow`. A session's write has no stored outcome, so only a success ends its doubt.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from os import urandom
from random import random
from time import monotonic, time_ns
from typing import Any, TypeVar

from kvstore.api import errors, limits
from kvstore.api.errors import KVError, OutcomeUnknown, Unavailable
from kvstore.client.core import clean_up, old_paths, proxy_replies, write_ids
from kvstore.client.core.effects import (
    Kind,
    NoAnswer,
    Plan,
    Response,
    Send,
    Sleep,
    TransportFailure,
)
from kvstore.client.core.encoding import Json
from kvstore.client.core.members import PROBE_S, Members, NoNode
from kvstore.client.core.nearest import NearestMembers
from kvstore.client.core.resend_window import ResendWindow
from kvstore.client.core.watchdog import NodeWatchdog
from kvstore.client.results import decode_object

T = TypeVar("T")

TIMEOUT_S_MAX = 300

_GRACE_S = 0.5  # For a node's own "time is up" to arrive.
_WAIT_S_MIN = 0.05
_PAUSE_S_MAX = 0.25  # An election takes about twice this.
_THROTTLED_PAUSE_S = 0.1  # After a proxy's 429 that names no time.
_PATIENCE_S_MIN, _PATIENCE_S_MAX = 0.1, 1.0  # For silence, before the watchdog looks into it.
_PATIENCE_SHARE = 1 / 8  # Of the call's time.
_BEHIND_S_MAX = 1  # A node that is behind a token for longer is cut off, and another may not be.
_WRITE, _SESSION_WRITE = Kind.WRITE, Kind.SESSION_WRITE  # Looking up a member of an enum is slow.
_CAUSAL = (Kind.CAUSAL_READ, Kind.CAUSAL_STREAM)
_STREAMS = (Kind.STREAM, Kind.CAUSAL_STREAM)
_CHANGES_KEYS = (Kind.WRITE, Kind.COMMIT, Kind.SESSION_WRITE)
_EVALUATED = (  # These errors are the write's own outcome, which every copy of it would get.
    errors.InvalidRequest,
    errors.ConditionFailed,
    errors.HistoryTrimmed,
    errors.Conflict,
    errors.KeyNotFound,
    errors.LeaseNotFound,
    errors.QuotaExceeded,
    errors.ReplyForgotten,
)


class Sender:
    _first_wait_s_max: float = limits.TIMEOUT_S_DEFAULT

    def __init__(self, members: Members, timeout_s: float) -> None:
        if not 0 < timeout_s <= TIMEOUT_S_MAX:
            raise ValueError(f"timeout must be more than 0 and at most {TIMEOUT_S_MAX} seconds")
        self.members = members
        self.timeout_s = timeout_s
        self._seen = ("", 0)  # The cluster and revision of the newest token.
        self._write_ids = write_ids.WriteIds()

    @cached_property
    def to_any_node(self) -> "Sender":
        """Made at its first use, so that it starts from the members that are known by then."""
        return _AnyNodeSender(NearestMembers(self.members, prefers_fresh=False), self.timeout_s)

    @cached_property
    def nearest(self) -> Members:
        """For causal reads. It too is made at its first use."""
        return NearestMembers(self.members, prefers_fresh=True)

    @property
    def token(self) -> str | None:
        cluster, revision = self._seen
        return f"{cluster}.{revision}" if cluster else None

    def observe(self, token: str) -> None:
        """Keep the newest `KV-Token`: replies to concurrent calls arrive in any order."""
        cluster, revision = token.split(".")[:2]  # A session's token goes on with a vector.
        seen = cluster, int(revision)
        # This needs no lock: CPython switches threads only at calls and loops, and none follows.
        if cluster != self._seen[0] or seen[1] > self._seen[1]:
            self._seen = seen

    def request(
        self,
        kind: Kind,
        method: str,
        path: str,
        body: bytes | None,
        decode: Callable[[Any], T],
        *,
        headers: dict[str, str] | None = None,
        deadline: float | None = None,
        takes_timeout: bool = True,
        long_poll_s: float = 0,
        before_resend: Callable[[Exception, bool], None] | None = None,
    ) -> Plan[T]:
        """`decode` is given the reply's body, or its stream.

        `takes_timeout` is false for a route that answers at once, and has no `?timeout=`.
        `long_poll_s` is how long a node may hold the request on purpose, on top of that timeout.
        `before_resend` is told the last problem and whether the write is in doubt, and may raise.
        """
        if body and len(body) > limits.BODY_BYTES_MAX:  # A node may hang up, and leave a doubt.
            raise errors.TooLarge(f"the request is over {limits.BODY_BYTES_MAX:,} bytes; split it")
        is_causal, now = kind in _CAUSAL, monotonic()
        members = self.nearest if is_causal else self.members
        deadline = min(deadline, now + TIMEOUT_S_MAX) if deadline else now + self.timeout_s
        headers = self._headers(kind, headers or {})
        if is_causal and (token := self.token):
            headers["KV-Token"] = token
        window = ResendWindow() if kind is _WRITE else None
        # Half at most, so that a frozen node leaves time to try another. The microsecond makes up
        # for floating-point error, so that the default timeout gives the node's default exactly.
        node_wait_s = min(self._first_wait_s_max, (deadline - now) / 2 + 1e-6)
        patience_s = _PATIENCE_S_MAX
        if (share_s := _PATIENCE_SHARE * (deadline - now)) < patience_s:
            patience_s = max(share_s, _PATIENCE_S_MIN)
        watchdog = None if long_poll_s else NodeWatchdog(members, patience_s, deadline)
        cluster, in_doubt, failures = None, False, 0
        problem: Exception
        behind = None  # A `BehindToken` is the more useful error, even if later nodes are silent.
        while True:
            node, response, asked_pause_s = members.current, None, 0.0
            try:
                if now >= members.refresh_at or cluster not in (None, node.cluster):
                    node = yield from members.locate(cluster, PROBE_S + failures, deadline)
                    now = monotonic()
                wait_s = max(min(node_wait_s, deadline - now), _WAIT_S_MIN)
                target = _target(path, is_causal, wait_s) if takes_timeout else path
                cluster = node.cluster
                timeout_s, streams = wait_s + long_poll_s + _GRACE_S, kind in _STREAMS
                in_time = window.is_open if window and in_doubt else None
                send = Send(
                    node.url, method, target, timeout_s, headers, body, streams, in_time, watchdog
                )
                response = yield send
                members.ever_answered = True
                if response.status == 404:
                    response = yield from old_paths.resend_if_unknown(send, response)
                return self._read(node.url, response, decode)
            except NoNode as error:
                problem, all_refused = error, error.all_refused
                if throttled := error.throttled:
                    problem = throttled.refusal
                    asked_pause_s = throttled.retry_after_s or _THROTTLED_PAUSE_S
            except NoAnswer as error:
                problem = error
                has_tried_all = failures + 1 >= len(members.given)
                all_refused = has_tried_all and error.failure is TransportFailure.REFUSED
                in_doubt |= error.sent and kind in _CHANGES_KEYS
                if error.failure is TransportFailure.TIMED_OUT:  # Perhaps it is just a lot of work.
                    node_wait_s = min(2 * node_wait_s, limits.WRITE_TIMEOUT_S_MAX)
                if error.failure is not TransportFailure.STALLED:
                    members.move_on_from(node, silent=True)
                if response:  # It is a proxy's page.
                    asked_pause_s = proxy_replies.retry_after_s(response)
            except KVError as error:
                if write_ids.HEADER in headers:
                    if self._write_ids.must_drop_id(error, in_doubt):
                        del headers[write_ids.HEADER]
                        now = monotonic()
                        continue
                    if self._write_ids.must_renew(error, in_doubt):
                        headers[write_ids.HEADER] = self._write_ids.new()
                is_proxys = proxy_replies.DETAIL in error.details
                has_other_way = is_proxys and failures + 1 < len(members.given)
                if not (has_other_way or _worth_resending(error, in_doubt)):
                    if in_doubt and not _ends_doubt(error, kind):
                        raise _unknown(error) from error
                    raise
                problem, all_refused = error, False
                in_doubt |= _leaves_doubt(error, kind)
                behind = error if isinstance(error, errors.BehindToken) else behind
                is_throttled = is_proxys and isinstance(error, errors.Overloaded)
                if is_throttled and response:
                    asked_pause_s = proxy_replies.retry_after_s(response) or _THROTTLED_PAUSE_S
                if isinstance(error, errors.RateLimited):  # The token is meant to slow down.
                    asked_pause_s = error.retry_after
                # Moving on takes a probe, which would use up what a proxy's limit lets through.
                elif not is_throttled or len(members.given) > 1:
                    members.move_on_from(node, silent=False)
            suspects_wrong_url = all_refused and not members.ever_answered and not in_doubt
            if suspects_wrong_url or monotonic() >= deadline:
                raise _give_up(behind or problem, in_doubt)
            stays = isinstance(problem, errors.RateLimited) or failures + 1 >= len(members.given)
            if asked_pause_s and stays:
                if monotonic() + asked_pause_s < deadline:
                    yield Sleep(asked_pause_s)
                elif isinstance(problem, errors.Overloaded) and not in_doubt:
                    raise problem
            if failures:
                yield pause(failures + 2, min(_PAUSE_S_MAX, deadline - monotonic()))
            if window and in_doubt and not window.is_open():
                raise _unknown(problem)
            if before_resend:
                before_resend(problem, in_doubt)
            failures, now = failures + 1, monotonic()

    def status(self, kind: Kind = Kind.READ) -> Plan[Json]:
        return self.request(kind, "GET", "/v1/status", None, decode_object, takes_timeout=False)

    def notify(self, method: str, path: str) -> Plan[None]:
        """Try once, briefly, for something that the cluster would also do by itself in time."""

        def send() -> Plan[None]:
            with suppress(NoAnswer):
                yield Send(self.members.current.url, method, path, PROBE_S)

        return clean_up.despite_interrupts(send)

    def _headers(self, kind: Kind, headers: dict[str, str]) -> dict[str, str]:
        if kind is _WRITE:
            headers["Idempotency-Key"] = headers.get("Idempotency-Key") or new_idempotency_key()
        elif kind is _SESSION_WRITE:
            headers[write_ids.HEADER] = self._write_ids.new()
        return headers

    def _read(self, url: str, response: Response, decode: Callable[[Any], T]) -> T:
        try:
            if response.token:
                self.observe(response.token)
            if response.status == 200:
                return decode(response.stream or response.body)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise proxy_replies.not_from_a_node(url, response.status) from None
        error = proxy_replies.error_in(url, response)
        if isinstance(error, errors.ForeignToken):
            self._seen = ("", 0)
        raise error


class _AnyNodeSender(Sender):
    """For sessions, which keep their own tokens: `decode` is given the whole `Response`."""

    _first_wait_s_max = _BEHIND_S_MAX

    def _read(self, url: str, response: Response, decode: Callable[[Any], T]) -> T:
        try:
            self._write_ids.observe(response)
            if response.status == 200 or response.context:  # A missing key has a context too.
                return decode(response)
        except ValueError:
            raise proxy_replies.not_from_a_node(url, response.status) from None
        return super()._read(url, response, decode)


def new_idempotency_key() -> str:
    """The time comes first because keys that arrive in order are the cheapest to store."""
    return f"{time_ns() // 1000:014x}{urandom(9).hex()}"


def idempotency_header(key: str | None) -> dict[str, str]:
    """For a key that the program chose. Without one, a write is given a new key."""
    if key is None:
        return {}
    is_printable = isinstance(key, str) and key.isascii() and key.isprintable()
    if not (
        is_printable and key == key.strip() and 0 < len(key) <= limits.IDEMPOTENCY_KEY_BYTES_MAX
    ):
        raise errors.InvalidRequest(
            f"idempotency_key is 1 to {limits.IDEMPOTENCY_KEY_BYTES_MAX} printable ASCII "
            f"characters, with no space at either end, not {key!a:.80}"
        )
    return {"Idempotency-Key": key}


def pause(failures: int, most_s: float) -> Sleep:
    """Up to a millisecond, doubled for each failure. Random, so that clients spread out."""
    return Sleep(random() * max(0, min(most_s, 0.001 * (1 << min(failures, 16)))))


def _target(path: str, is_causal: bool, wait_s: float) -> str:
    if is_causal:
        query = f"consistency=causal&timeout={min(wait_s, _BEHIND_S_MAX):.3f}"
    elif wait_s == limits.TIMEOUT_S_DEFAULT:
        return path
    else:
        query = f"timeout={wait_s:.3f}"
    return f"{path}{'&' if '?' in path else '?'}{query}"


def _leaves_doubt(error: KVError, kind: Kind) -> bool:
    """Whether the request may have changed keys, although a node answered with `error`."""
    if proxy_replies.DETAIL in error.details or isinstance(error, errors.RateLimited):
        return False
    was_refused = isinstance(error, Unavailable | errors.MistimedWrite)
    return kind is Kind.COMMIT or (kind in _CHANGES_KEYS and not was_refused)


def _ends_doubt(error: KVError, kind: Kind) -> bool:
    was_not_read = "incomplete" in error.details or proxy_replies.DETAIL in error.details
    if was_not_read or isinstance(error, errors.IdempotencyMismatch):
        return False  # These are about this copy, and not about the write.
    return isinstance(error, _EVALUATED) and kind is not Kind.SESSION_WRITE


def _worth_resending(error: KVError, in_doubt: bool) -> bool:
    if isinstance(error, errors.DiskFull):  # It lasts until an operator frees space.
        return in_doubt
    if isinstance(error, errors.MistimedWrite):  # It may be that node's clock that is wrong.
        return True
    if isinstance(error, errors.ReplyForgotten):
        return False
    return isinstance(error, Unavailable | OutcomeUnknown) or type(error) is KVError


def _give_up(problem: Exception, in_doubt: bool) -> KVError:
    if in_doubt:
        return _unknown(problem)
    if isinstance(problem, OutcomeUnknown):  # Of a request that changes nothing.
        return Unavailable(problem.message)
    return problem if isinstance(problem, KVError) else Unavailable(f"no node answers ({problem})")


def _unknown(problem: Exception) -> OutcomeUnknown:
    return OutcomeUnknown(f"the write was sent, and may or may not have been applied ({problem})")
