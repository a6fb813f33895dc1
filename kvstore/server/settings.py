"""What a node is started with."""

import os
import socket
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from kvstore.api.addresses import PEER_PORT_OFFSET, Address, site_of
from kvstore.api.secrets import check_hash
from kvstore.backup.archive.settings import ArchiveSettings
from kvstore.backup.encryption import Recipient, parse_recipient
from kvstore.backup.place import Place, is_url, open_place
from kvstore.server.certificates import BadCertificate, Certificates
from kvstore.storage.settings import StorageSettings
from kvstore.usage import slow_log
from kvstore_cluster.context import InitialPeers
from kvstore_cluster.timers import Timers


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
    admin_token_hash: str | None = None  # It turns access control on, for good.
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_ca: Path | None = None
    insecure: bool = False
    cluster: int = 0  # If given, the node belongs to this one, and never bootstraps.
    join: str | None = None
    token: str | None = field(default=None, repr=False)  # An admin's, to join with.
    read_only: bool = False
    backup_dir: Path | None = None
    backup_every_ms: float = 3_600_000
    backup_keep: int = 24
    archive: str | None = None  # A directory or a URL.
    archive_keep_ms: float = ArchiveSettings().keep_ms
    encrypt_to: tuple[str, ...] = field(default=(), repr=False)  # One may be a secret, by mistake.
    ntp: tuple[Address, ...] = ()
    ntp_poll_ms: float = 64_000
    trace: Path | None = None
    log_slow_ms: float = slow_log.THRESHOLD_MS
    timers: Timers = field(default_factory=Timers)
    storage: StorageSettings = field(default_factory=StorageSettings)

    @property
    def url(self) -> str:
        if self.advertise_url:
            return self.advertise_url
        return f"{'https' if self.tls_cert else 'http'}://{self._reachable(self.listen)}"

    @cached_property
    def certificates(self) -> Certificates | None:
        if not (self.tls_cert and self.tls_key and self.tls_ca):
            return None
        try:
            has_run = os.path.exists(self.data / "FORMAT")
            return Certificates(self.id, self.tls_cert, self.tls_key, self.tls_ca, has_run)
        except BadCertificate as error:
            raise SettingsError(str(error)) from None

    @cached_property
    def archive_place(self) -> Place | None:
        try:
            return open_place(self.archive) if self.archive else None
        except ValueError as error:
            raise SettingsError(f"--archive: {error}") from None

    @cached_property
    def recipients(self) -> list[Recipient]:
        try:
            return [parse_recipient(text) for text in self.encrypt_to]
        except ValueError as error:
            raise SettingsError(f"--encrypt-to: {error}") from None

    @property
    def host_names(self) -> list[str]:
        """The names that requests may address this node by, besides `allowed_hosts`."""
        return [self.listen.host, urlsplit(self.url).hostname or ""]

    @property
    def peer_address(self) -> Address:
        """Where this node listens for the others."""
        port = (self.listen.port + PEER_PORT_OFFSET - 1) % 65535 + 1  # Wraps to stay in 1 to 65535.
        return self.peer_listen or self.peers.get(self.id) or Address(self.listen.host, port)

    @property
    def own_peer(self) -> str:
        """The address at which the others can reach this node's peer port."""
        return str(self.peers.get(self.id) or self._reachable(self.peer_address))

    @property
    def initial_peers(self) -> InitialPeers:
        addresses = {node: str(address) for node, address in self.peers.items()}
        return InitialPeers.of_flags(
            addresses | {self.id: self.own_peer}, bool(self.join), self.cluster
        )

    def _reachable(self, address: Address) -> Address:
        """Replace a wildcard host with a name that others can dial."""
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
        if self.timers.timeout_ms < 4 * self.timers.heartbeat_ms:
            raise SettingsError("--election-timeout must be at least four times --heartbeat")
        try:
            check_hash(self.admin_token_hash or "")
        except ValueError as error:
            raise SettingsError(f"--admin-token-hash: {error}") from None
        for host in self.allowed_hosts:
            try:
                site_of(host)
            except ValueError as error:
                raise SettingsError(f"--allow-host: {error}") from None
        self._check_tls()
        self._check_backups()
        if self.insecure or (self.tls_cert and self.admin_token_hash):
            return
        for address in (self.listen, self.peer_address):
            if not _is_loopback(address):
                lacking = {
                    "TLS (--tls-cert, --tls-key, --tls-ca)": not self.tls_cert,
                    "access tokens (--admin-token-hash)": not self.admin_token_hash,
                }
                raise SettingsError(
                    f"{address} is not a loopback address, so it needs "
                    f"{' and '.join(filter(lacking.get, lacking))}. "
                    "`kvstore init DIR HOST...` makes all that; then start each node with "
                    "--settings DIR/nodeN/settings.env. Or add --insecure, to accept that "
                    "whoever is on the network may read and change everything"
                )

    def _check_backups(self) -> None:
        has_place = self.archive_place or self.backup_dir
        if self.recipients and not has_place:
            raise SettingsError("--encrypt-to is for --archive or --backup-dir; give one of them")
        is_directory = self.archive and not is_url(self.archive)
        if is_directory and Path(str(self.archive)).resolve().is_relative_to(self.data.resolve()):
            raise SettingsError("--archive must be outside --data, or it would be lost with it")

    def _check_tls(self) -> None:
        files = self.tls_cert, self.tls_key, self.tls_ca
        if any(files) and not all(files):
            raise SettingsError("--tls-cert, --tls-key and --tls-ca go together; give all three")
        for flag, url in ("--join", self.join), ("--advertise-url", self.advertise_url):
            if self.certificates and url and urlsplit(url).scheme != "https":
                raise SettingsError(f"this node uses TLS, so {flag} must start with https://")
