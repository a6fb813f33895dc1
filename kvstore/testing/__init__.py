"""Real clusters on loopback, for `kvstore dev`, benchmarks, our tests and yours."""

from kvstore.testing.cluster import ClusterError, LocalCluster

__all__ = ["ClusterError", "LocalCluster"]
