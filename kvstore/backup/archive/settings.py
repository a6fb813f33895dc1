"""How often the archive is written, and how long it is kept."""

from dataclasses import dataclass

from kvstore.api.limits import MIB


@dataclass(frozen=True, slots=True)
class ArchiveSettings:
    full_every_ms: float = 3_600_000
    keep_ms: float = 7 * 24 * 3_600_000
    is_encrypted: bool = False
    log_every_ms: float = 2000  # With a failover and an upload, the archive stays within 5 s.
    idle_ms_min: float = 4000  # An idle cluster's first empty entry comes after this,
    idle_ms_max: float = 300_000  # and the later ones at most this far apart.
    file_bytes_max: int = 4 * MIB  # Of entries. One more entry may pass it.

    @property
    def poll_ms(self) -> float:
        return self.log_every_ms / 8

    @property
    def stall_ms(self) -> float:
        """A writer that gets nowhere for this long lets another node try."""
        return 5 * self.log_every_ms

    @property
    def forget_stalls_ms(self) -> float:
        return 60 * self.stall_ms
