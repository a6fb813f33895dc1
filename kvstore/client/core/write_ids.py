"""The `KV-Write-Id` that makes every copy of a session's write the same write.

Its time is the cluster's, as the last session read gave it, so this machine's clock may be wrong.
"""

from os import urandom
from time import time

from kvstore.api.errors import KVError, MistimedWrite, NeedsUpgrade
from kvstore.client.core.effects import Response

HEADER = "KV-Write-Id"


class WriteIds:
    def __init__(self) -> None:
        self._lag_ms = 0.0  # Of this machine's clock, behind the cluster's.
        self._are_known = False  # Whether the node that answered last takes ids.

    def new(self) -> str:
        return f"{int(1000 * time() + self._lag_ms)}-{urandom(12).hex()}"

    def observe(self, response: Response) -> None:
        if response.time:
            self._lag_ms = int(response.time) - 1000 * time()
        if response.time or response.context:
            self._are_known = bool(response.time)

    def must_go_without(self, error: KVError, in_doubt: bool) -> bool:
        """Whether the cluster takes no ids yet. If it does, a write in doubt needs its id."""
        return isinstance(error, NeedsUpgrade) and not (in_doubt and self._are_known)

    def must_renew(self, error: KVError, in_doubt: bool) -> bool:
        """A write may take another id only while no copy of it can have been applied."""
        return isinstance(error, MistimedWrite) and not in_doubt
