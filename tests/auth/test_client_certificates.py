"""A client certificate stands for an access token."""

import http.client
import json
import socket
import ssl
import time
from contextlib import closing, suppress

import grpc
import pytest
from click.testing import CliRunner
from cryptography import x509

from kvstore.cli import main
from kvstore.frontends.etcd.messages import pb
from kvstore.setup.authority import Authority
from kvstore.testing import LocalCluster
from tests.auth.holders import FORBIDDEN, UNAUTHENTICATED
from tests.wire import PATIENCE_S, Http, Reply


class Site:
    """The directory of `init`, and a node that runs with its files."""

    def __init__(self, root):
        self.root = root
        assert self.init("127.0.0.1").exit_code == 0

    def init(self, *arguments, **variables):
        return CliRunner().invoke(main, ["init", str(self.root), *arguments], env=variables)

    def certify(self, name):
        return self.init("--client", name, KVSTORE_URL=self.url)

    def context(self, folder):
        context = ssl.create_default_context(cafile=self.root / "ca.pem")
        context.load_cert_chain(self.root / folder / "cert.pem", self.root / folder / "key.pem")
        return context

    def connect(self, folder):
        address, context = Http(self.url).address, self.context(folder)
        return closing(http.client.HTTPSConnection(*address, timeout=PATIENCE_S, context=context))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site") / "cluster")
    with LocalCluster(1, secure=True, direct=True) as cluster:
        # The node's own CA takes the place of the one that `init` made.
        authority = cluster._secrets._authority
        (site.root / "ca.pem").write_bytes(authority.certificate)
        (site.root / "ca-key.pem").write_bytes(authority.key)
        (site.root / "admin.token").write_text(cluster.token + "\n")
        assert site.init("--renew").exit_code == 0
        site.url, site.db, site.admin = cluster.url(1), cluster.client(), cluster.token
        yield site
        assert "Traceback" not in cluster.log(1)


def ask(link, method, path, body=None, **headers):
    link.request(method, path, body, headers)
    return Reply.read(link.getresponse())


def test_a_command_with_no_credentials_is_told_which_variable_to_set(site):
    line = ["get", "a", "--url", site.url, "--ca", str(site.root / "ca.pem")]
    result = CliRunner().invoke(main, line, env={"KVSTORE_TOKEN": None})
    assert result.exit_code == 6 and "set KVSTORE_TOKEN" in result.stderr


def test_it_has_the_grants_of_its_token_in_both_apis_unless_a_token_is_sent(site):
    site.db.create_token("shop", read="a", write="a")
    assert site.certify("shop").exit_code == 0
    with site.connect("clients/shop") as link:
        assert ask(link, "PUT", "/v1/kv/a", b"1").ok
        assert ask(link, "POST", "/v3/kv/range", b'{"key": "YQ=="}').ok["count"] == "1"
        assert ask(link, "POST", "/v3/kv/range", b'{"key": "Yg=="}').status == 403
        assert ask(link, "GET", "/v1/tokens").error == FORBIDDEN
        assert ask(link, "GET", "/v1/tokens", Authorization=site.admin).ok
        assert ask(link, "GET", "/v1/kv/a", Authorization="kv_wrong").error == UNAUTHENTICATED


def test_it_ends_with_its_token_on_open_connections_and_streams(site):
    token = site.db.create_token("brief", read="w")
    assert site.certify("brief").exit_code == 0
    site.db.create_token("brief", read="w")  # A namesake gives it nothing.
    with site.connect("clients/brief") as link, site.connect("clients/brief") as watching:
        assert ask(link, "GET", "/v1/status").ok
        watching.request("GET", "/v1/watch?prefix=w")
        assert (stream := watching.getresponse()).status == 200
        site.db.revoke_token(token["id"])
        assert json.loads(stream.read().splitlines()[-1])["error"]["code"] == "unauthenticated"
        assert ask(link, "GET", "/v1/status").error == UNAUTHENTICATED


def test_it_works_over_grpc_until_its_token_ends(site):
    token = site.db.create_token("go", read="g")
    assert site.certify("go").exit_code == 0
    files = (site.root / "clients/go" / f"{name}.pem" for name in ("ca", "key", "cert"))
    tls = grpc.ssl_channel_credentials(*(path.read_bytes() for path in files))
    address = site.url.removeprefix("https://")
    with grpc.secure_channel(address, tls, [("grpc.enable_http_proxy", 0)]) as channel:
        read = channel.unary_unary("/etcdserverpb.KV/Range", pb.RangeRequest.SerializeToString)
        watch = channel.stream_stream(
            "/etcdserverpb.Watch/Watch", pb.WatchRequest.SerializeToString
        )
        stream = watch(iter([pb.WatchRequest(create_request={"key": b"g"})]), PATIENCE_S)
        assert not pb.WatchResponse.FromString(next(stream)).canceled
        assert read(pb.RangeRequest(key=b"g"))
        with pytest.raises(grpc.RpcError, match="permission denied"):
            read(pb.RangeRequest(key=b"other"))
        site.db.revoke_token(token["id"])
        for call in lambda: next(stream), lambda: read(pb.RangeRequest(key=b"g")):
            with pytest.raises(grpc.RpcError, match="invalid auth token"):
                call()


def test_neither_a_nodes_certificate_nor_a_tokens_id_gives_access(site):
    token = site.db.create_token("named", admin=True)
    with site.connect("node1") as link:
        assert ask(link, "GET", "/v1/status").error == UNAUTHENTICATED
        for header in token["id"], f"kvstore-token-{token['id']}":
            assert ask(link, "GET", "/v1/status", Authorization=header).error == UNAUTHENTICATED


def test_one_that_is_expired_or_of_another_ca_fails_the_handshake(site, issuer):
    token_id = site.db.create_token("forged", admin=True)["id"]
    ours = Authority(*((site.root / name).read_bytes() for name in ("ca.pem", "ca-key.pem")))
    for options in {}, {"by": ours, "days": -0.5}:
        cert, key = issuer.client_files(int(token_id, 16), **options)
        cert.replace(cert.with_name("cert.pem")), key.replace(key.with_name("key.pem"))
        with site.connect(cert.parent) as link, pytest.raises((ssl.SSLError, ConnectionError)):
            ask(link, "GET", "/v1/status")


def test_its_connections_end_when_it_expires(site, issuer):
    token_id = site.db.create_token("ageing", read="w")["id"]
    ours = Authority(*((site.root / name).read_bytes() for name in ("ca.pem", "ca-key.pem")))
    cert, key = issuer.client_files(int(token_id, 16), by=ours, days=3 / 86_400)
    pem = cert.read_bytes()
    cert.replace(cert.with_name("cert.pem")), key.replace(key.with_name("key.pem"))
    with site.connect(cert.parent) as link:
        link.request("GET", "/v1/watch?prefix=w")
        stream, give_up_at = link.getresponse(), time.monotonic() + PATIENCE_S
        assert stream.status == 200
        with suppress(ssl.SSLError, ConnectionError, http.client.IncompleteRead):
            while stream.readline():
                assert time.monotonic() < give_up_at
    assert time.time() >= x509.load_pem_x509_certificate(pem).not_valid_after_utc.timestamp()


def test_init_takes_a_name_only_if_one_token_has_it(site):
    ids = [site.db.create_token("twin")["id"] for _ in range(2)]
    assert "no token is named 'nobody'" in site.certify("nobody").output
    refused = site.certify("twin")
    assert refused.exit_code == 1 and all(each in refused.output for each in ids)
    assert site.init("--client", ids[1]).exit_code == 0  # No cluster is asked.
    assert "exists" in site.init("--client", ids[1]).output
    folder = site.root / "clients" / ids[1]
    before = (folder / "cert.pem").read_bytes()
    assert site.init("--renew").exit_code == 0
    assert (folder / "key.pem").stat().st_mode & 0o777 == 0o600
    after = (folder / "cert.pem").read_bytes()
    assert after != before
    for pem in before, after:
        extension = x509.load_pem_x509_certificate(pem).extensions.get_extension_for_class
        assert list(extension(x509.ExtendedKeyUsage).value) == [x509.OID_CLIENT_AUTH]
        names = extension(x509.SubjectAlternativeName).value
        assert list(names) == [x509.DNSName(f"kvstore-token-{ids[1]}")]


@pytest.mark.parametrize("is_browser", [False, True])
def test_a_browser_is_not_asked_for_a_certificate(site, is_browser):
    """In TLS 1.2 the server's first messages are in the clear."""
    context, sent = ssl.create_default_context(), ssl.MemoryBIO()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="localhost").do_handshake()
    hello, kinds = bytearray(sent.read()), []
    if is_browser:
        hello[46:48] = b"\x3a\x3a"  # Its first cipher suite.
    with socket.create_connection(Http(site.url).address, PATIENCE_S) as link:
        link.sendall(hello)
        with link.makefile("rb") as records:
            while 14 not in kinds:  # ServerHelloDone.
                kinds.append(records.read(int.from_bytes(records.read(5)[3:]))[0])
    assert (13 in kinds) != is_browser  # CertificateRequest.
