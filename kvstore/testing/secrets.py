"""The CA and admin token of a secure `LocalCluster`."""

from datetime import timedelta
from pathlib import Path

from kvstore.api.secrets import new_token, token_hash
from kvstore.setup.authority import Authority, new_key

_LIFE = timedelta(days=365)


class Secrets:
    def __init__(self, directory: Path) -> None:
        self._authority = Authority.create()
        self.token = new_token()
        self.ca = directory / "ca.pem"
        self.ca.write_bytes(self._authority.certificate)

    def files(self, node: int) -> tuple[Path, Path]:
        """The node's certificate and key, which are made the first time."""
        cert, key = (self.ca.with_name(f"node{node}-{kind}.pem") for kind in ("cert", "key"))
        if not cert.exists():
            key.write_bytes(secret := new_key())
            hosts = ["127.0.0.1", "localhost"]
            cert.write_bytes(self._authority.issue(node, hosts, secret, _LIFE))
        return cert, key

    def client_files(self, token_id: str) -> tuple[Path, Path]:
        cert, key = (self.ca.with_name(f"{token_id}-{kind}.pem") for kind in ("cert", "key"))
        key.write_bytes(secret := new_key())
        cert.write_bytes(self._authority.issue_client(int(token_id, 16), secret, _LIFE))
        return cert, key

    def flags(self, node: int) -> list[str]:
        """For `kvstore serve`."""
        cert, key = self.files(node)
        flags = ["--tls-cert", cert, "--tls-key", key, "--tls-ca", self.ca]
        return [*map(str, flags), "--admin-token-hash", token_hash(self.token)]
