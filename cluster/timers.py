"""The protocols' timers and bounds."""

from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True, slots=True)
class Timers:
    heartbeat_ms: float = 50
    timeout_ms: float = 400  # Many heartbeats, so losing a few starts no election.
    soon_ms: float = 4  # How long a message that nobody waits for may be held, to join others.
    steady_ms: float = 5000  # How long a higher id must keep up before it gets the role back.
    batch_bytes_max: int = MIB  # Per message and per entry; a larger command travels alone.
    window_bytes_max: int = 4 * MIB  # Sent to one replica and not yet acknowledged.
    small_bytes_max: int = 4096  # A larger command or message is bulk data, and gives way.
    bulk_bytes_min: int = 64 << 10  # Of bulk data, what may be on its way over the slowest link.
    uncommitted_entries_max: int = 2
    cache_bytes_max: int = 8 * MIB  # Older entries are read back from disk.
    backlog_bytes_max: int = 32 * MIB  # Causal messages kept for relay.
    queue_bytes_max: int = 128 * MIB  # Commands that wait at their origin, or at the primary.
    waiters_max: int = 20_000  # Writes that wait at one node; likewise reads.

    @property
    def tick_ms(self) -> float:
        """How far a timer may be off."""
        return self.heartbeat_ms / 2

    @property
    def disk_timeout_ms(self) -> float:
        return 10 * self.timeout_ms
