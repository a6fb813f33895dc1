"""A node checks its own certificate, at the start and whenever the files change."""

import asyncio
import logging
import ssl
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from kvstore.api.addresses import Address
from kvstore.api.secrets import token_hash
from kvstore.server import certificates as module
from kvstore.server.certificates import BadCertificate, Certificates
from kvstore.server.peers.links import PeerLinks
from kvstore.server.serve import _for_clients
from kvstore.server.settings import Settings, SettingsError
from kvstore.setup.authority import Authority
from tests.wire import PATIENCE_S


def spoiled(issuer, change):
    cert, key = issuer.files(1)
    cert.write_bytes(change(cert.read_bytes()))
    return cert, key


FAULTS = {
    "certificate has expired": lambda it: it.files(1, days=-0.5),
    "unable to get local issuer": lambda it: it.files(1, by=Authority.create()),
    "not valid for 'kvstore-node-1'": lambda it: it.files(2),
    "is not the key of": lambda it: (it.files(1)[0], it.files(1)[1]),
    "must hold a certificate": lambda it: spoiled(it, lambda pem: pem[:200]),
}


def settings_with(cert, key, ca, **more):
    more = {"listen": Address("127.0.0.1", 7400)} | more
    return Settings(1, cert.parent, tls_cert=cert, tls_key=key, tls_ca=ca, **more)


@pytest.mark.parametrize("reason", FAULTS)
def test_a_node_does_not_start_with_files_that_peers_would_refuse(issuer, reason):
    with pytest.raises(SettingsError, match=reason):
        settings_with(*FAULTS[reason](issuer), issuer.ca).check()


def without(kind, pem, authority):
    """The certificate, signed anew without one extension."""
    old = x509.load_pem_x509_certificate(pem)
    times = old.not_valid_before_utc, old.not_valid_after_utc
    kept = [each for each in old.extensions if not isinstance(each.value, kind)]
    new = x509.CertificateBuilder(old.issuer, old.subject, old.public_key(), 1, *times, kept)
    key = serialization.load_pem_private_key(authority.key, None)
    return new.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


@pytest.mark.parametrize(
    ("file", "lacks", "reason"),
    [(2, x509.KeyUsage, "key usage"), (0, x509.AuthorityKeyIdentifier, "Authority Key")],
)
def test_only_a_node_that_has_run_may_keep_files_that_strict_clients_refuse(
    issuer, file, lacks, reason
):
    files = *issuer.files(1), issuer.ca
    path, running = files[file], Certificates(1, *files)
    good = path.read_bytes()
    path.write_bytes(flawed := without(lacks, good, issuer.authority))
    with pytest.raises(SettingsError, match=f"Python 3.13.*{reason}"):
        settings_with(*files).check()
    with pytest.raises(BadCertificate, match=reason):
        running._reload()

    (path.parent / "FORMAT").touch()
    upgraded = settings_with(*files).certificates
    assert reason in upgraded.current.flaw
    path.write_bytes(flawed + b"\n")  # It may take more such files, until it has had good ones.
    assert upgraded._reload()
    path.write_bytes(good)
    assert upgraded._reload() and not upgraded.current.flaw


def test_files_may_be_saved_on_windows_and_must_exist(issuer):
    files = *issuer.files(1), issuer.ca
    expires = Certificates(1, *files).current.expires
    for path in files:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert Certificates(1, *files).current.expires == expires
    issuer.ca.unlink()
    with pytest.raises(BadCertificate, match=r"cannot read .*ca\.pem: No such file"):
        Certificates(1, *files)


def test_beyond_loopback_takes_both_tls_and_tokens(issuer):
    files, beyond, hash_ = (*issuer.files(1), issuer.ca), Address("0.0.0.0", 7400), "0" * 64
    settings_with(*files, listen=beyond, admin_token_hash=hash_).check()
    for settings, words in [
        (settings_with(*files, listen=beyond), r"needs access tokens.*kvstore init"),
        (Settings(1, Path(), beyond, admin_token_hash=hash_), r"needs TLS.*kvstore init"),
        (settings_with(*files, listen=beyond, admin_token_hash=token_hash("")), "empty token"),
        (settings_with(files[0], None, None, insecure=True), "give all three"),
        (settings_with(*files, join="http://db1:7400"), "--join must start with https"),
        (settings_with(*files, advertise_url="http://db1"), "--advertise-url must start with"),
    ]:
        with pytest.raises(SettingsError, match=words):
            settings.check()


def test_both_ports_take_new_files_and_keep_the_old_over_broken_ones(issuer, monkeypatch, caplog):
    monkeypatch.setattr(module, "_LOOK_EVERY_S", 0.005)
    caplog.set_level(logging.INFO)
    files = issuer.files(1)
    settings, dialing = settings_with(*files, issuer.ca), issuer.certificates(2).current.dialing
    links = PeerLinks(settings.certificates)
    ports = _for_clients(asyncio.Protocol, settings), lambda: links.accept(asyncio.Protocol())

    async def shown(server):
        address = server.sockets[0].getsockname()
        _, link = await asyncio.open_connection(*address, ssl=dialing, server_hostname="localhost")
        certificate = link.get_extra_info("ssl_object").getpeercert(binary_form=True)
        link.transport.abort()
        return ssl.DER_cert_to_PEM_cert(certificate)

    async def install(new, words):
        caplog.clear()
        for source, target in zip(new, files, strict=True):
            source.replace(target)
        while words not in caplog.text:
            await asyncio.sleep(0.005)

    async def swap():
        loop = asyncio.get_running_loop()
        servers = [await loop.create_server(port, "127.0.0.1") for port in ports]
        reloading = asyncio.create_task(settings.certificates.keep_fresh())
        old = files[0].read_text()
        for reason, make in FAULTS.items():
            await install(make(issuer), reason)
            assert "keeping the old certificates" in caplog.text
            assert [await shown(server) for server in servers] == [old, old]
        await install(issuer.files(1, days=10), "renew it")
        assert "loaded new certificates" in caplog.text
        assert [await shown(server) for server in servers] == [files[0].read_text()] * 2
        reloading.cancel()
        for server in servers:
            server.close()

    asyncio.run(asyncio.wait_for(swap(), PATIENCE_S))
