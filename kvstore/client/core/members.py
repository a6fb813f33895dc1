"""Choose the node to talk to: the primary if it can be reached, since that saves a hop.

The URLs that the user gave are trusted. One that a node advertised is used only once it has shown
the same cluster id: seen from here, that address may be something else altogether. A client that
was given https never follows an advertisement to plain http, where its token could be read.

Threads share this without a lock. Every field is a hint, and is replaced whole.
"""

from collections.abc import Iterable
from contextlib import suppress
from math import inf
from time import monotonic
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from kvstore.api.errors import Overloaded, Unauthenticated, Unavailable
from kvstore.client.core import proxy_replies
from kvstore.client.core.effects import NoAnswer, Plan, Response, Send, TransportFailure

PROBE_S = 1
REFRESH_S = 5  # How long a change of primary may go unnoticed when nothing fails.
_PROBE_S_MIN = 0.05
_AVOID_S = 30  # For this long, a node that did not answer is the last to be asked.


class Node(Struct, frozen=True, gc=False):
    url: str
    cluster: str | None = None
    primary_url: str | None = None
    has_primary: bool = False


class _Member(Struct):
    id: int
    url: str | None = None


class _Status(Struct):
    id: int
    primary: int | None
    cluster: str | None
    members: list[_Member]


class Throttled(NoAnswer):
    """A probe was answered with 429."""

    def __init__(self, url: str, refusal: Overloaded, response: Response) -> None:
        super().__init__(url, TransportFailure.UNREACHED, refusal.message)
        self.refusal = refusal
        self.retry_after_s = proxy_replies.retry_after_s(response)


class NoNode(Exception):
    def __init__(self, failures: list[NoAnswer]) -> None:
        urls: dict[str, list[str]] = {}
        for error in failures:
            urls.setdefault(error.reason, []).append(error.url)
        super().__init__("; ".join(f"{', '.join(urls[reason])}: {reason}" for reason in urls))
        self.all_refused = all(error.failure is TransportFailure.REFUSED for error in failures)
        self.throttled = next((it for it in failures if isinstance(it, Throttled)), None)


class Members:
    _seeks_primary = True

    def __init__(self, urls: str | Iterable[str], discover: bool) -> None:
        listed = urls.split(",") if isinstance(urls, str) else urls
        self.given = list(dict.fromkeys(_checked(url) for url in listed if url.strip()))
        if not self.given:
            raise ValueError("give at least one URL, such as http://db1.example:7400")
        secure = any(url.startswith("https:") for url in self.given)
        self._scheme = "https:" if secure else ""  # What an advertised URL must start with.
        self.discover = discover
        self.ever_answered = False
        self.current = Node(self.given[0])
        self.refresh_at = -inf if discover else inf
        self._urls = self.given
        self._avoided_until: dict[str, float] = {}
        self._pinged: dict[str, tuple[float, Node]] = {}  # With the time of its answer.

    def others_than(self, url: str) -> list[str]:
        """Starting from the one after `url`, with the avoided ones last."""
        return sorted(self._in_turn_after(url), key=self._is_avoided)

    def move_on_from(self, node: Node, silent: bool) -> None:
        """Have the next request go elsewhere, if there is a better place."""
        if silent:
            self._avoid(node.url)
        if node.url == self.current.url:  # Otherwise another call has moved on already.
            # After a refusal each gets its turn, since those that were silent may be back.
            others = self.others_than(node.url) if silent else self._in_turn_after(node.url)
            self.current = Node(others[0] if others else node.url, self.current.cluster)
            if self.discover:
                self.refresh_at = -inf

    def locate(self, cluster: str | None, timeout_s: float, deadline: float) -> Plan[Node]:
        """Ask around for the best node, of `cluster` if one is named. Raises `NoNode`."""
        failures: list[NoAnswer] = []
        best = None
        first = self.current.url
        urls = sorted([first, *self.others_than(first)], key=self._is_avoided)
        for asked, url in enumerate(urls):
            # Each of the rest gets an equal share of the time, and so does the request itself.
            share_s = (deadline - monotonic()) / (len(urls) - asked + 1)
            try:
                node = yield from self._probe(url, cluster, min(timeout_s, share_s))
            except NoAnswer as failure:
                failures.append(failure)
            else:
                self._avoided_until.pop(url, None)
                cluster, best = cluster or node.cluster, node
                if node.primary_url or not self._seeks_primary:
                    break
            if monotonic() >= deadline:
                break
        if best is None:
            raise NoNode(failures)
        primary = best.primary_url if self._seeks_primary else None
        if primary and primary != best.url and not self._is_avoided(primary):
            with suppress(NoAnswer):
                half_s = (deadline - monotonic()) / 2  # The request itself needs time too.
                best = yield from self._probe(primary, cluster, min(timeout_s, half_s))
        self.current, self.refresh_at = best, monotonic() + REFRESH_S
        return best

    def ping(self, url: str, timeout_s: float) -> Plan[Node | None]:
        """The node, if it answers in this time, or has answered another call as recently."""
        answered_at, node = self._pinged.get(url, (-inf, None))
        if monotonic() - answered_at < timeout_s:
            return node
        try:
            node = yield from self._probe(url, None, timeout_s)
        except (Throttled, Unauthenticated):
            node = Node(url)
        except NoAnswer:
            return None
        self._avoided_until.pop(url, None)
        self._pinged[url] = monotonic(), node
        return node

    def _in_turn_after(self, url: str) -> list[str]:
        urls = self._urls
        after = urls.index(url) + 1 if url in urls else 0
        return [it for it in urls[after:] + urls[:after] if it != url]

    def _avoid(self, url: str) -> None:
        self._avoided_until[url] = monotonic() + _AVOID_S

    def _is_avoided(self, url: str) -> bool:
        return monotonic() < self._avoided_until.get(url, -inf)

    def _probe(self, url: str, cluster: str | None, timeout_s: float) -> Plan[Node]:
        if url not in self.given:
            cluster = cluster or self.current.cluster
        try:
            response = yield Send(url, "GET", "/v1/status", max(timeout_s, _PROBE_S_MIN))
            if response.status != 200:
                _raise_if_refused(url, response, is_given=url in self.given)
            status = _read_status(url, response)
            if cluster not in (None, status.cluster):
                raise NoAnswer(url, TransportFailure.REFUSED, "it is not a member of this cluster")
        except NoAnswer:
            self._avoid(url)
            raise
        self.ever_answered = True
        urls = {m.id: m.url for m in status.members if m.url and m.url.startswith(self._scheme)}
        urls[status.id] = url
        if status.cluster and self.discover:
            self._urls = list(dict.fromkeys([*self.given, *urls.values()]))
        if status.primary is None:
            return Node(url, status.cluster)
        return Node(url, status.cluster, urls.get(status.primary), has_primary=True)


def _raise_if_refused(url: str, response: Response, is_given: bool) -> None:
    """For the replies that do not mean that the URL is wrong."""
    error = proxy_replies.error_in(url, response)
    if isinstance(error, NoAnswer):
        raise error
    if isinstance(error, Overloaded):
        raise Throttled(url, error, response)
    if isinstance(error, Unavailable):
        raise NoAnswer(url, TransportFailure.UNREACHED, error.message)
    if (
        isinstance(error, Unauthenticated)
        and is_given
        and proxy_replies.DETAIL not in error.details
    ):
        raise error


def _read_status(url: str, response: Response) -> _Status:
    try:
        return msgspec.json.decode(response.body, type=_Status)
    except ValueError:
        said = response.body[:200].decode(errors="replace")
        reason = f"it answered {response.status} {said!r}, which is not a node's status"
        raise NoAnswer(url, TransportFailure.REFUSED, reason) from None


def _checked(url: str) -> str:
    url = url.strip().rstrip("/")
    with suppress(ValueError):
        parts = urlsplit(url)
        extras = parts.query or parts.fragment or parts.username or " " in url
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not extras:
            return parts.scheme + url[len(parts.scheme) :]  # In lower case.
    raise ValueError(f"{url!r} is not a URL such as http://db1.example:7400")
