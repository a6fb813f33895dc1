"""How much a node keeps, and for how long."""

from dataclasses import dataclass

from kvstore.api.limits import MIB, WRITE_ID_S


@dataclass(frozen=True, slots=True)
class StorageSettings:
    history_ms: float = 24 * 3600 * 1000
    history_bytes_max: int = 1024 * MIB
    write_id_ms: int = 1000 * WRITE_ID_S
    # The overlay is flushed when it reaches any of these. At twice the first two, apply waits.
    flush_rows: int = 50_000
    flush_bytes: int = 32 * MIB
    flush_ms: float = 2000
    segment_bytes: int = 8 * MIB
    log_keep_bytes: int = 32 * MIB  # A replica that misses less catches up from the log.
    log_bytes_max: int = 1024 * MIB  # Up to here the log also grows for one that is catching up.
    reserve_bytes: int = 256 * MIB  # Free space kept for deletes and trimming.
