"""Choose the node to talk to: the primary if it can be reached, since that saves a hop.

The URLs that the user gave are trusted. One that a node advertised is used only once it has shown
the same cluster id: seen from here, that address may be something else altogether. A client that
was given https never follows an advertisement to plain http, where its token could be read.

Threads share this without a lock. Every field is a hint, and is replaced whole.
"""

from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from math import inf
from time import monotonic
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from kvstore.api.errors import Unauthenticated
from kvstore.client.core.effects import NoAnswer, Plan, Response, Send, TransportFailure
from kvstore.client.results import decode_object, to_error

_REFRESH_S = 5  # How long a change of primary may go unnoticed when nothing fails.
_AVOID_S = 30  # For this long, a node that did not answer is the last to be asked.


class Node(Struct, frozen=True, gc=False):
    url: str
    cluster: str | None = None
    primary_url: str | None = None


class _Member(Struct):
    id: int
    url: str | None = None


class _Status(Struct):
    id: int
    primary: int | None
    cluster: str | None
    members: list[_Member]


class NoNode(Exception):
    def __init__(self, failures: list[NoAnswer]) -> None:
        super().__init__("; ".join(map(str, failures)))
        self.all_refused = all(error.failure is TransportFailure.REFUSED for error in failures)


class Members:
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
        self._seeks_primary = True
        self._urls = self.given
        self._avoided_until: dict[str, float] = {}

    def copy_for_any_node(self) -> "Members":
        """A copy that does not look for the primary: it uses one node until that fails."""
        other = copy(self)
        other._seeks_primary, other._avoided_until = False, self._avoided_until.copy()
        return other

    def move_on_from(self, node: Node, silent: bool) -> None:
        """Have the next request go elsewhere, if there is a better place."""
        # When any node will do, one that refuses is avoided too, or `locate` would pick it again.
        if silent or not self._seeks_primary:
            self._avoided_until[node.url] = monotonic() + _AVOID_S
        if node.url == self.current.url:  # Otherwise another call has moved on already.
            urls = self._urls
            next_index = urls.index(node.url) + 1 if node.url in urls else 0
            self.current = Node(urls[next_index % len(urls)], self.current.cluster)
            self.refresh_at = -inf if self.discover else inf

    def locate(self, cluster: str | None, timeout_s: float, deadline: float) -> Plan[Node]:
        """Ask around for the best node, of `cluster` if one is named. Raises `NoNode`."""
        failures: list[NoAnswer] = []
        best = None
        for url in self._in_order():
            try:
                node = yield from self._probe(url, cluster, min(timeout_s, deadline - monotonic()))
            except NoAnswer as failure:
                failures.append(failure)
            else:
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
        self.current, self.refresh_at = best, monotonic() + _REFRESH_S
        return best

    def _in_order(self) -> list[str]:
        """Every URL, starting from the current one, with the avoided ones last."""
        first, urls = self.current.url, self._urls
        onwards = urls[urls.index(first) :] if first in urls else [first]
        return sorted(dict.fromkeys([*onwards, *urls]), key=self._is_avoided)

    def _is_avoided(self, url: str) -> bool:
        return monotonic() < self._avoided_until.get(url, -inf)

    def _probe(self, url: str, cluster: str | None, timeout_s: float) -> Plan[Node]:
        if url not in self.given:
            cluster = cluster or self.current.cluster
        try:
            response = yield Send(url, "GET", "/v1/status", max(timeout_s, 0.05))
            if response.status == 401 and url in self.given:
                _raise_if_unauthenticated(response)
            status = _read_status(url, response)
            if cluster not in (None, status.cluster):
                raise NoAnswer(url, TransportFailure.REFUSED, "it is not a member of this cluster")
        except NoAnswer:
            self._avoided_until[url] = monotonic() + _AVOID_S
            raise
        self.ever_answered = True
        self._avoided_until.pop(url, None)
        urls = {m.id: m.url for m in status.members if m.url and m.url.startswith(self._scheme)}
        urls[status.id] = url
        if status.cluster:
            self._urls = list(dict.fromkeys([*self.given, *urls.values()]))
        return Node(
            url, status.cluster, None if status.primary is None else urls.get(status.primary)
        )


def _raise_if_unauthenticated(response: Response) -> None:
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # It may be a proxy's page.
        if isinstance(error := to_error(decode_object(response.body)["error"]), Unauthenticated):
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
