"""Who is sending causal messages to whom, so that no message reaches a node from two peers.

A vector shows only what is durable. On a slow link it stands still for seconds, though messages
are arriving. So each heartbeat also says what is under way.
"""

import math
from collections.abc import Callable

from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.lanes import SESSIONS
from kvstore_cluster.messages import SessionTraffic

_NONE = SessionTraffic([], [], False)


class Suppliers:
    def __init__(
        self, context: Context, detector: FailureDetector, waiting: Callable[[], list[int]]
    ) -> None:
        self._context = context
        self._detector = detector
        self._waiting = waiting
        self._heard_ms = context.per_peer("suppliers", lambda: -math.inf)

    def heard(self, node: int) -> None:
        """A message, or a piece of one, came from that peer."""
        self._heard_ms[node] = self._context.awake_ms

    def traffic(self) -> SessionTraffic | None:
        """This node's, for its heartbeats."""
        since_ms = self._context.awake_ms - self._context.timers.timeout_ms
        suppliers = [node for node, heard_ms in self._heard_ms.items() if heard_ms > since_ms]
        traffic = SessionTraffic(suppliers, self._waiting(), self._is_backed_up())
        return None if traffic == _NONE else traffic

    def traffic_of(self, node: int) -> SessionTraffic:
        heartbeat = self._detector.peers[node].heartbeat
        return (heartbeat and heartbeat.traffic) or _NONE

    def is_any_link_backed_up(self) -> bool:
        peers = self._detector.in_touch()
        return self._is_backed_up() or any(self.traffic_of(node).is_backed_up for node in peers)

    def _is_backed_up(self) -> bool:
        context = self._context
        return any(context.lanes.is_in_use(node, SESSIONS) for node in context.peers)
