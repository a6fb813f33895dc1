"""All the gateway's handlers, wired to one node."""

from collections.abc import Callable

from kvstore.http.bridge import Bridge
from kvstore.http.etcd.cluster import ClusterHandlers
from kvstore.http.etcd.keys import KeyHandlers
from kvstore.http.etcd.shapes import Headers
from kvstore.http.etcd.tenure import LeaseHandlers
from kvstore.http.etcd.watches import WatchHandler
from kvstore.http.tenure import TenureHandlers
from kvstore.node import Node


class Gateway:
    def __init__(
        self,
        node: Node,
        bridge: Bridge,
        locks: TenureHandlers,
        wake: Callable[[], None],
        peer_addresses: Callable[[], dict[int, str]],
    ) -> None:
        headers = Headers(node)
        self.keys = KeyHandlers(bridge, headers)
        self.tenure = LeaseHandlers(bridge, headers, locks)
        self.watches = WatchHandler(node, bridge, headers, wake)
        self.cluster = ClusterHandlers(node, bridge, headers, peer_addresses)
