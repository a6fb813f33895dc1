"""An NTP client (RFC 5905), without the socket.

The driver sends what `request` returns, passes in whatever comes back, and waits `pause_ms` before
the next; an answer can change that pause. Servers that disagree with the majority are outvoted, and
are not followed even if the others fall silent.

An answer's origin, stratum and leap alarm are checked, and a server that says to slow down or stay
away is obeyed. A wrong server that is the only one to have answered is believed.
"""

import struct
from dataclasses import dataclass, field
from random import Random

from kvstore_cluster.clocks.estimates import Estimate, Samples, marzullo

# Flags, stratum, poll, precision, root delay and dispersion, reference id, and the reference,
# origin, receive and transmit timestamps.
PACKET = struct.Struct("!BBbbII4sQQQQ")
UNIX_EPOCH_S = 2_208_988_800  # In NTP's first era, which began in 1900.

_CLIENT, _SERVER, _VERSION, _LEAP_ALARM = 3, 4, 4, 3
_DISTANCE_MS_MAX = 1500  # A time less sure than this is no use.
_BURST, _BURST_PAUSE_MS = 4, 2000  # The first requests come quicker, as with `iburst`.
_PAUSE_MS_MAX = 1024_000
_POLLS_MISSED_MAX = 4


@dataclass(slots=True)
class _Server:
    poll_ms: float
    samples: Samples = field(default_factory=Samples)
    asked: int = 0
    unanswered: int = 0
    nonce: int = 0
    sent_ms: float = 0
    refused: bool = False
    outvoted: bool = False
    problem: str | None = None


class NtpClient:
    def __init__(self, servers: list[str], poll_ms: float, random: Random) -> None:
        self._servers = {name: _Server(poll_ms) for name in servers}
        self._random = random
        self.notes: list[str] = []

    @property
    def starting(self) -> bool:
        """Whether some server has not yet had its first chance to answer."""
        return any(map(_is_awaited, self._servers.values()))

    def request(self, name: str, now_ms: float) -> bytes | None:
        """The packet to send now, or None if the server has told us to stay away."""
        server = self._servers[name]
        if server.refused:
            return None
        if server.unanswered == _POLLS_MISSED_MAX:
            self._report(name, server.problem or "it does not answer")
        server.asked, server.unanswered = server.asked + 1, server.unanswered + 1
        # In place of our time, which would be easier to guess for someone forging an answer.
        server.nonce, server.sent_ms = self._random.randrange(1, 1 << 64), now_ms
        return PACKET.pack(_VERSION << 3 | _CLIENT, 0, 0, 0, 0, 0, b"", 0, 0, 0, server.nonce)

    def is_using(self, name: str) -> bool:
        return bool(self._servers[name].samples.recent)

    def pause_ms(self, name: str) -> float:
        server = self._servers[name]
        if server.asked < _BURST:
            return min(server.poll_ms, _BURST_PAUSE_MS)
        backoff = 1 << min(max(server.unanswered - _POLLS_MISSED_MAX, 0), 3)
        return server.poll_ms * backoff

    def on_packet(self, name: str, data: bytes, now_ms: float) -> None:
        server = self._servers[name]
        if len(data) < PACKET.size:
            return
        flags, stratum, _, precision, delay, dispersion, code, _, origin, received, sent = (
            PACKET.unpack_from(data)
        )
        if flags & 7 != _SERVER or flags >> 3 & 7 not in (3, 4) or not 0 != origin == server.nonce:
            return
        server.nonce = 0  # So that a copy of this answer is not taken for another.
        distance_ms = (delay / 2 + dispersion) * 1000 / (1 << 16) + 1000 * 2.0**precision
        if stratum == 0 and code in (b"DENY", b"RSTR"):
            server.refused = True
            self._report(name, "it has refused us, and will not be asked again")
        elif stratum == 0 and code == b"RATE":
            server.poll_ms = max(server.poll_ms, min(2 * server.poll_ms, _PAUSE_MS_MAX))
            server.asked = _BURST
        elif flags >> 6 == _LEAP_ALARM or not 0 < stratum < 16 or distance_ms > _DISTANCE_MS_MAX:
            self._report(name, "it says that its own clock is not synchronized")
        elif received and sent and (t2 := _to_unix_ms(received)) <= (t3 := _to_unix_ms(sent)):
            sample = Estimate.of_exchange(server.sent_ms, t2, t3, now_ms).plus(0, distance_ms)
            possible = t3 - t2 <= now_ms - server.sent_ms + 2 * distance_ms
            if possible and sample.error_ms <= _DISTANCE_MS_MAX:
                server.samples.add(sample)
                server.unanswered, server.problem = 0, None

    def estimate(self, now_ms: float) -> Estimate | None:
        """What a majority of the servers that answer agree on."""
        servers = self._servers.values()
        heard = [server for server in servers if server.samples.recent]
        if all(server.outvoted for server in heard):
            return None
        times = [server.samples.best(now_ms) for server in heard]
        if agreed := marzullo(times, (len(heard) + sum(map(_is_awaited, servers))) // 2 + 1):
            for server, time in zip(heard, times, strict=True):
                server.outvoted = time.contradicts(agreed)
        return agreed

    def _report(self, name: str, problem: str) -> None:
        server = self._servers[name]
        server.samples.recent.clear()
        if server.problem != problem:
            server.problem = problem
            self.notes.append(f"not using the NTP server {name}: {problem}")


def _is_awaited(server: _Server) -> bool:
    return server.asked <= 1 and not server.samples.recent and not server.problem


def _to_unix_ms(timestamp: int) -> float:
    """Seconds wrap in 2036. This reads them as between 1970 and 2106."""
    return (timestamp - (UNIX_EPOCH_S << 32)) % (1 << 64) * 1000 / (1 << 32)
