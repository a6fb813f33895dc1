"""A cluster's own CA, and the keys and certificates that it gives to nodes and clients, in PEM."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from secrets import token_hex
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kvstore.api.certificate_names import node_name, token_name

_CA_LIFE = timedelta(days=20 * 365)
_BACKDATED = timedelta(days=1)  # For machines whose clocks are behind this one's.
_PEM = serialization.Encoding.PEM
_SERVER_AND_CLIENT = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]


def new_key() -> bytes:
    """P-256: every client has it, and a handshake costs a fraction of RSA's."""
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def hosts_of(certificate: bytes) -> list[str]:
    extensions = x509.load_pem_x509_certificate(certificate).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [str(name.value) for name in names]


@dataclass(frozen=True, repr=False)
class Authority:
    """Its methods raise `ValueError` for a key or certificate that cannot be used."""

    certificate: bytes
    key: bytes

    @classmethod
    def create(cls) -> Self:
        ca_key, name = _load_key(key := new_key()), _name(f"kvstore CA {token_hex(4)}")
        builder = _certificate_builder(name, ca_key, _CA_LIFE, is_ca=True).issuer_name(name)
        return cls(builder.sign(ca_key, hashes.SHA256()).public_bytes(_PEM), key)

    def issue(self, node: int, hosts: Iterable[str], key: bytes, lifetime: timedelta) -> bytes:
        """One certificate serves clients, and identifies the node at both ends of a peer link."""
        return self._sign([node_name(node), *hosts], _SERVER_AND_CLIENT, key, lifetime)

    def issue_client(self, token_id: int, key: bytes, lifetime: timedelta) -> bytes:
        """It has no node's name, and no `serverAuth`, so it cannot pass for a node."""
        return self._sign([token_name(token_id)], [ExtendedKeyUsageOID.CLIENT_AUTH], key, lifetime)

    def _sign(
        self, names: list[str], usages: list[x509.ObjectIdentifier], key: bytes, lifetime: timedelta
    ) -> bytes:
        ca_key = _load_key(self.key)
        alternatives = map(_alternative_name, dict.fromkeys(names))
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
        builder = (
            _certificate_builder(_name(names[0]), _load_key(key), lifetime, is_ca=False)
            .issuer_name(self._own_name(ca_key))
            .add_extension(issuer, critical=False)
            .add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
            .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
        )
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(_PEM)

    def _own_name(self, ca_key: ec.EllipticCurvePrivateKey) -> x509.Name:
        for certificate in x509.load_pem_x509_certificates(self.certificate):
            if certificate.public_key() == ca_key.public_key():
                return certificate.subject
        raise ValueError("the CA's key does not belong to its certificate")


def _certificate_builder(
    name: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta, is_ca: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATED)
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _load_key(key: bytes) -> ec.EllipticCurvePrivateKey:
    try:
        loaded = serialization.load_pem_private_key(key, None)
    except (TypeError, ValueError):
        loaded = None
    if not isinstance(loaded, ec.EllipticCurvePrivateKey):
        raise ValueError("a key is not an elliptic-curve key in PEM, without a password")
    return loaded


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
