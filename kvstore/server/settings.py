"""What a node is started with."""

import socket
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from cluster.local import Seed
from cluster.tuning import Tuning
from kvstore.api.addresses import PEER_PORT_OFFSET, Address
from kvstore.policy import Policy


class SettingsError(Exception):
    """The node cannot start as asked. The message says what to change."""


def _is_loopback(address: Address) -> bool:
    try:
        found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"cannot resolve {address.host!r}: {error}") from None
    return all(ip_address(info[4][0]).is_loopback for info in found)


@dataclass(frozen=True)
class Settings:
    id: int
    data: Path
    listen: Address
    peer_listen: Address | None = None
    peers: dict[int, Address] = field(default_factory=dict)  # Every member, this one too.
    advertise_url: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    admin_token_hash: str | None = None  # Access control is on exactly when this is set.
    insecure: bool = False
    join: str | None = None
    read_only: bool = False
    backup_dir: Path | None = None
    backup_every_ms: float = 3_600_000
    backup_keep: int = 24
    ntp: tuple[Address, ...] = ()
    ntp_poll_ms: float = 16_000
    trace: Path | None = None
    tuning: Tuning = field(default_factory=Tuning)
    policy: Policy = field(default_factory=Policy)

    @property
    def url(self) -> str:
        if self.advertise_url:
            return self.advertise_url
        return f"http://{self._reachable(self.listen)}"

    @property
    def host_names(self) -> list[str]:
        """The names that requests may address this node by."""
        return [self.listen.host, urlsplit(self.url).hostname or "", *self.allowed_hosts]

    @property
    def peer_address(self) -> Address:
        """Where this node listens for the others."""
        beside = Address(self.listen.host, (self.listen.port + PEER_PORT_OFFSET - 1) % 65535 + 1)
        return self.peer_listen or self.peers.get(self.id) or beside

    @property
    def own_peer(self) -> str:
        """Where the others can find that."""
        return str(self.peers.get(self.id) or self._reachable(self.peer_address))

    @property
    def seed(self) -> Seed:
        addresses = {node: str(address) for node, address in self.peers.items()}
        return Seed(addresses | {self.id: self.own_peer}, may_found=not self.join)

    def _reachable(self, address: Address) -> Address:
        if address.host not in ("0.0.0.0", "::"):
            return address
        host = self.peers[self.id].host if self.peers else None
        host = host or urlsplit(self.advertise_url or "").hostname or socket.gethostname()
        return Address(host, address.port)

    def check(self) -> None:
        if self.peers and self.id not in self.peers:
            raise SettingsError(f"--peers must list every member, and lacks this one: {self.id}")
        if self.read_only and not self.join:
            raise SettingsError("--read-only is for a node that joins; give --join too")
        if self.tuning.timeout_ms < 4 * self.tuning.heartbeat_ms:
            raise SettingsError("--election-timeout must be at least four times --heartbeat")
        for address in (self.listen, self.peer_address):
            if not self.insecure and not _is_loopback(address):
                raise SettingsError(
                    f"{address} is not a loopback address, and kvstore has no access control: "
                    "whoever reaches it can read and change everything. "
                    "Add --insecure to accept that"
                )
