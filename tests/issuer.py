"""Certificates for the tests of TLS."""

from datetime import timedelta
from itertools import count

from kvstore.server.certificates import Certificates
from kvstore.setup.authority import Authority, new_key


class Issuer:
    """Writes nodes' files. All trust the same CA, whoever signed theirs."""

    def __init__(self, root):
        self.authority = Authority.create()
        self.ca = root / "ca.pem"
        self.ca.write_bytes(self.authority.certificate)
        self._numbers = count()

    def files(self, node, *, by=None, days=90):
        cert, key = self._new_key()
        signer, expiry = by or self.authority, timedelta(days=days)
        cert.write_bytes(signer.issue(node, ["localhost"], key.read_bytes(), expiry))
        return cert, key

    def client_files(self, token_id, *, by=None, days=90):
        cert, key = self._new_key()
        signer, expiry = by or self.authority, timedelta(days=days)
        cert.write_bytes(signer.issue_client(token_id, key.read_bytes(), expiry))
        return cert, key

    def certificates(self, node):
        return Certificates(node, *self.files(node), self.ca)

    def _new_key(self):
        stem = self.ca.with_name(str(next(self._numbers)))
        cert, key = stem.with_suffix(".cert"), stem.with_suffix(".key")
        key.write_bytes(new_key())
        return cert, key
