"""What a node needs from the process that runs it. The server's is `Driver`."""

from typing import Protocol

from kvstore_cluster.member import Outputs


class Host(Outputs, Protocol):
    def raise_format(self, level: int) -> None:
        """Mark the data directory, durably, so that a release below that level refuses it."""
