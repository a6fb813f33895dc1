"""All the gateway's handlers, wired to one node."""

from collections.abc import Callable

from kvstore.frontends.etcd.cluster import ClusterHandlers
from kvstore.frontends.etcd.keys import KeyHandlers
from kvstore.frontends.etcd.leases import LeaseHandlers
from kvstore.frontends.etcd.shapes import Headers
from kvstore.frontends.etcd.watches import WatchHandler
from kvstore.frontends.rest.bridge import Bridge
from kvstore.frontends.rest.leases import TenureHandlers
from kvstore.node.node import Node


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
