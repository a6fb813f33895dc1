"""Share out the limit on open files, so that connections never take those that the disk needs."""

import resource
from typing import NamedTuple

from kvstore.api.limits import CONNECTIONS_MAX

FILES_MIN = 128


class FileShares(NamedTuple):
    clients: int  # Connections that are served.
    refusals: int  # Connections beyond those, which stay until they have been told so.
    unidentified: int  # Connections to the peer port that have not yet shown who they are.
    accepts_per_turn: int  # Each holds a file for a few turns of the loop, even if it is dropped.


def file_shares() -> FileShares:
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    own = min(64 + files // 16, 512)  # For the logs, the states, peers, backups and listeners.
    spare = min(files // 16, 256)
    clients = min(files - own - 2 * spare, CONNECTIONS_MAX)
    return FileShares(clients, spare, spare, min(max(files // 512, 1), 16))
