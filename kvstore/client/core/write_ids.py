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
        self._lag_ms = 0.0  # How far this machine's clock is behind the cluster's.
        self._node_takes_ids = False  # As the latest reply showed.

    def new(self) -> str:
        return f"{int(1000 * time() + self._lag_ms)}-{urandom(12).hex()}"

    def observe(self, response: Response) -> None:
        if response.time:
            self._lag_ms = int(response.time) - 1000 * time()
        if response.time or response.context:
            self._node_takes_ids = bool(response.time)

    def must_drop_id(self, error: KVError, in_doubt: bool) -> bool:
        """Whether to resend with no id, for an old node. A copy that may have counted keeps it."""
        return isinstance(error, NeedsUpgrade) and not (in_doubt and self._node_takes_ids)

    def must_renew(self, error: KVError, in_doubt: bool) -> bool:
        """A write may take another id only while no copy of it can have been applied."""
        return isinstance(error, MistimedWrite) and not in_doubt
