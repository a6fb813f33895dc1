"""What a node is started with."""

import socket
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from cluster.tuning import Tuning
from kvstore.policy import Policy


class SettingsError(Exception):
    """The node cannot start as asked. The message says what to change."""


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def is_loopback(self) -> bool:
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise SettingsError(f"cannot resolve {self.host!r}: {error}") from None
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
    insecure: bool = False
    ntp: tuple[Address, ...] = ()
    ntp_poll_ms: float = 16_000
    tuning: Tuning = field(default_factory=Tuning)
    policy: Policy = field(default_factory=Policy)

    @property
    def url(self) -> str:
        if self.advertise_url:
            return self.advertise_url
        host = self.listen.host
        if host in ("0.0.0.0", "::"):
            host = self.peers[self.id].host if self.peers else socket.gethostname()
        return f"http://{Address(host, self.listen.port)}"

    @property
    def host_names(self) -> list[str]:
        """The names that requests may address this node by."""
        return [self.listen.host, urlsplit(self.url).hostname or "", *self.allowed_hosts]

    @property
    def others(self) -> dict[int, Address]:
        return {node: address for node, address in sorted(self.peers.items()) if node != self.id}

    @property
    def peer_address(self) -> Address | None:
        return self.peer_listen or self.peers.get(self.id)

    def check(self) -> None:
        if self.peers and self.id not in self.peers:
            raise SettingsError(f"--peers must list every member, and lacks this one: {self.id}")
        if self.tuning.timeout_ms < 4 * self.tuning.heartbeat_ms:
            raise SettingsError("--election-timeout must be at least four times --heartbeat")
        for address in (self.listen, self.peer_address):
            if address and not self.insecure and not address.is_loopback():
                raise SettingsError(
                    f"{address} is not a loopback address, and kvstore has no access control: "
                    "whoever reaches it can read and change everything. "
                    "Add --insecure to accept that"
                )
