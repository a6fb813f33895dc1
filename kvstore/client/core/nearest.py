"""Choose the quickest node, for the requests that any node can answer by itself.

It starts with the first URL that answers. Round trips are measured in the background, so no call
waits for a node that is far away or hung.

They are measured every 30 s. The choice moves to a node that is at least 5 ms and a quarter
quicker. It leaves one that has lost its primary, or stays behind the client's position for 1 s.
"""

from contextlib import suppress
from math import inf
from time import monotonic

from kvstore.api.errors import KVError
from kvstore.client.core.effects import NoAnswer, Plan, Spawn
from kvstore.client.core.members import PROBE_S, REFRESH_S, Members, Node

_MEASURE_EVERY_S = 30
_SAMPLES = 3  # The quickest counts, because the first may include a handshake.
_GAIN_S_MIN, _GAIN_SHARE_MIN = 0.005, 0.25  # A smaller gain may be noise, and is not worth a move.


class NearestMembers(Members):
    """With `prefers_fresh`, a node that knows of no primary is used only if all are like that."""

    _seeks_primary = False

    def __init__(self, known: Members, prefers_fresh: bool) -> None:
        super().__init__(known.given, known.discover)
        self.current, self.refresh_at = Node(known.given[0], known.current.cluster), -inf
        self.ever_answered = known.ever_answered
        self._urls, self._avoided_until = known._urls, known._avoided_until.copy()
        self._prefers_fresh = prefers_fresh
        self._measured_at = -inf
        self._measured: dict[str, tuple[float, Node]] = {}  # With the round trip, in seconds.

    def locate(self, cluster: str | None, timeout_s: float, deadline: float) -> Plan[Node]:
        node = self.current
        if self.discover:
            node = yield from super().locate(cluster, timeout_s, deadline)
            self._choose()  # A measurement may have ended meanwhile.
        self.refresh_at = (now := monotonic()) + REFRESH_S
        is_cut_off = self.discover and self._prefers_fresh and not node.has_primary
        every_s = REFRESH_S if is_cut_off else _MEASURE_EVERY_S
        if len(self._urls) > 1 and now >= self._measured_at + every_s:
            self._measured_at, self._measured = now, {}
            for url in self._urls:
                yield Spawn(self._measure(url))
        return node

    def move_on_from(self, node: Node, silent: bool) -> None:
        """One that refuses is avoided too, or it would be chosen again."""
        super().move_on_from(node, silent=True)
        self._choose()

    def _measure(self, url: str) -> Plan[None]:
        with suppress(NoAnswer, KVError):
            round_trip_s = inf
            for _ in range(_SAMPLES):
                began = monotonic()
                node = yield from self._probe(url, None, 2 * PROBE_S)
                round_trip_s = min(round_trip_s, monotonic() - began)
            self._measured[url] = round_trip_s, node
            self._choose()

    def _choose(self) -> None:
        current, measured = self.current, self._measured.copy()

        def cost(url: str) -> tuple[bool, bool, float]:
            seconds, node = measured[url]
            if url == current.url:
                seconds -= max(_GAIN_S_MIN, _GAIN_SHARE_MIN * seconds)
            return self._is_avoided(url), self._prefers_fresh and not node.has_primary, seconds

        if current.url in measured and (best := min(measured, key=cost)) != current.url:
            self.current = measured[best][1] if self.discover else Node(best)
