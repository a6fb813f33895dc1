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
from kvstore.client.core import old_paths, write_ids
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
from kvstore.client.core.members import Members, NoNode
from kvstore.client.core.resend_window import ResendWindow
from kvstore.client.results import decode_object, to_error

T = TypeVar("T")

TIMEOUT_S_MAX = 300

_GRACE_S = 0.5  # For a node's own "time is up" to arrive.
_WAIT_S_MIN = 0.05
_PAUSE_S_MAX = 0.25  # An election takes about twice this.
_PROBE_S = 1
_CHANGES_KEYS = (Kind.WRITE, Kind.COMMIT, Kind.SESSION_WRITE)
_EVALUATED = (  # These errors are the write's own outcome, which every copy of it would get.
    errors.InvalidRequest,
    errors.ConditionFailed,
    errors.HistoryTrimmed,
    errors.Conflict,
    errors.LeaseNotFound,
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
        return _AnyNodeSender(self.members.copy_for_any_node(), self.timeout_s)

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
        members, now = self.members, monotonic()
        deadline = min(deadline, now + TIMEOUT_S_MAX) if deadline else now + self.timeout_s
        headers = self._headers(kind, headers or {})
        window = ResendWindow() if kind is Kind.WRITE else None
        # Half at most, so that a frozen node leaves time to try another. The microsecond makes up
        # for floating-point error, so that the default timeout gives the node's default exactly.
        node_wait_s = min(self._first_wait_s_max, (deadline - now) / 2 + 1e-6)
        cluster, in_doubt, failures = None, False, 0
        problem: Exception
        behind = None  # A `BehindToken` is the more useful error, even if later nodes are silent.
        while True:
            node = members.current
            try:
                if now >= members.refresh_at or cluster not in (None, node.cluster):
                    node = yield from members.locate(cluster, _PROBE_S + failures, deadline)
                    now = monotonic()
                wait_s = max(min(node_wait_s, deadline - now), _WAIT_S_MIN)
                target = _target(path, kind, wait_s) if takes_timeout else path
                cluster = node.cluster
                timeout_s, streams = wait_s + long_poll_s + _GRACE_S, kind is Kind.STREAM
                in_time = window.is_open if window and in_doubt else None
                send = Send(node.url, method, target, timeout_s, headers, body, streams, in_time)
                response = yield send
                members.ever_answered = True
                if response.status == 404:
                    response = yield from old_paths.resend_if_unknown(send, response)
                return self._read(node.url, response, decode)
            except NoNode as error:
                problem, all_refused = error, error.all_refused
            except NoAnswer as error:
                problem = error
                has_tried_all = failures + 1 >= len(members.given)
                all_refused = has_tried_all and error.failure is TransportFailure.REFUSED
                in_doubt |= error.sent and kind in _CHANGES_KEYS
                if error.failure is TransportFailure.TIMED_OUT:  # Perhaps it is just a lot of work.
                    node_wait_s = min(2 * node_wait_s, limits.WRITE_TIMEOUT_S_MAX)
                members.move_on_from(node, silent=True)
            except KVError as error:
                if write_ids.HEADER in headers:
                    if self._write_ids.must_drop_id(error, in_doubt):
                        del headers[write_ids.HEADER]
                        now = monotonic()
                        continue
                    if self._write_ids.must_renew(error, in_doubt):
                        headers[write_ids.HEADER] = self._write_ids.new()
                if not _worth_resending(error, in_doubt):
                    if in_doubt and not _ends_doubt(error, kind):
                        raise _unknown(error) from error
                    raise
                problem, all_refused = error, False
                in_doubt |= _leaves_doubt(error, kind)
                behind = error if isinstance(error, errors.BehindToken) else behind
                members.move_on_from(node, silent=False)
            suspects_wrong_url = all_refused and not members.ever_answered and not in_doubt
            if suspects_wrong_url or monotonic() >= deadline:
                raise _give_up(behind or problem, in_doubt)
            if failures:
                yield pause(failures + 2, min(_PAUSE_S_MAX, deadline - monotonic()))
            if window and in_doubt and not window.is_open():
                raise _unknown(problem)
            if before_resend:
                before_resend(problem, in_doubt)
            failures, now = failures + 1, monotonic()

    def status(self) -> Plan[Json]:
        return self.request(
            Kind.READ, "GET", "/v1/status", None, decode_object, takes_timeout=False
        )

    def notify(self, method: str, path: str) -> Plan[None]:
        """Try once, briefly, for something that the cluster would also do by itself in time."""
        with suppress(NoAnswer):
            yield Send(self.members.current.url, method, path, _PROBE_S)

    def _headers(self, kind: Kind, headers: dict[str, str]) -> dict[str, str]:
        if kind is Kind.WRITE:
            # The time comes first because keys that arrive in order are the cheapest to store.
            headers["Idempotency-Key"] = f"{time_ns() // 1000:014x}{urandom(9).hex()}"
        elif kind is Kind.SESSION_WRITE:
            headers[write_ids.HEADER] = self._write_ids.new()
        elif kind is Kind.CAUSAL_READ and (token := self.token):
            headers["KV-Token"] = token
        return headers

    def _read(self, url: str, response: Response, decode: Callable[[Any], T]) -> T:
        try:
            if response.token:
                self.observe(response.token)
            if response.status == 200:
                return decode(response.stream or response.body)
            error = to_error(decode_object(response.body)["error"])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _not_a_node(url, response.status) from None
        if isinstance(error, errors.ForeignToken):
            self._seen = ("", 0)
        raise error


class _AnyNodeSender(Sender):
    """For sessions, which keep their own tokens: `decode` is given the whole `Response`."""

    _first_wait_s_max = 1  # A node that is behind for longer is cut off, and another may not be.

    def _read(self, url: str, response: Response, decode: Callable[[Any], T]) -> T:
        try:
            self._write_ids.observe(response)
            if response.status == 200 or response.context:  # A missing key has a context too.
                return decode(response)
        except ValueError:
            raise _not_a_node(url, response.status) from None
        return super()._read(url, response, decode)


def pause(failures: int, most_s: float) -> Sleep:
    """Up to a millisecond, doubled for each failure. Random, so that clients spread out."""
    return Sleep(random() * max(0, min(most_s, 0.001 * (1 << min(failures, 16)))))


def _target(path: str, kind: Kind, wait_s: float) -> str:
    if kind is Kind.CAUSAL_READ:
        return f"{path}?consistency=causal&timeout={wait_s:.3f}"
    if wait_s == limits.TIMEOUT_S_DEFAULT:
        return path
    return f"{path}{'&' if '?' in path else '?'}timeout={wait_s:.3f}"


def _not_a_node(url: str, status: int) -> Exception:
    """For a reply such as a proxy's error page. Its 503 does not prove that nothing was applied."""
    reason = f"it answered {status}, but not as a node would"
    if status == 414:
        return errors.TooLarge(f"the names make a longer URL than the proxy at {url} allows")
    if 300 <= status < 500:
        return errors.NoSuchRoute(f"{url}: {reason}")
    return NoAnswer(url, TransportFailure.DROPPED, reason)


def _leaves_doubt(error: KVError, kind: Kind) -> bool:
    """Whether the request may have changed keys, although a node answered with `error`."""
    was_refused = isinstance(error, Unavailable | errors.MistimedWrite)
    return kind is Kind.COMMIT or (kind in _CHANGES_KEYS and not was_refused)


def _ends_doubt(error: KVError, kind: Kind) -> bool:
    if isinstance(error, errors.IdempotencyMismatch) or "incomplete" in error.details:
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
