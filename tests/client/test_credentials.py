"""Where a client sends its token, and whom it trusts. No node is needed."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic

import pytest

import kvstore
from kvstore.api.rest import replies
from kvstore.client.core.effects import NoAnswer, Response, TransportFailure
from kvstore.client.core.members import Members, NoNode
from kvstore.setup.authority import Authority


def asked(members, answer):
    """The URLs that a search for the primary tries."""
    plan, urls = members.locate(None, 1, monotonic() + 60), []
    try:
        send = next(plan)
        while True:
            urls.append(send.url)
            silence = NoAnswer(send.url, TransportFailure.REFUSED, "refused")
            send = plan.send(answer) if answer else plan.throw(silence)
    except (StopIteration, NoNode):
        return urls


@pytest.mark.parametrize(
    ("given", "advertised", "followed"),
    [
        ("https", "https", True),
        ("http", "http", True),
        ("https", "http", False),
        ("HTTPS", "http", False),
    ],
)
def test_a_client_that_was_given_https_never_follows_a_member_to_http(given, advertised, followed):
    primary = f"{advertised}://b.test"
    status = {"id": 1, "primary": 2, "cluster": "c", "members": [{"id": 2, "url": primary}]}
    members = Members(f"{given}://a.test", discover=True)
    assert (primary in asked(members, Response(200, json.dumps(status).encode(), None))) == followed
    assert (primary in asked(members, None)) == followed


def test_a_refused_token_is_not_mistaken_for_an_outage():
    body = replies.encode(replies.Error.of(kvstore.Unauthenticated("it is unknown")))
    with pytest.raises(kvstore.Unauthenticated, match="it is unknown"):
        asked(Members("https://a.test", discover=True), Response(401, body, None))


@pytest.mark.parametrize("kind", [kvstore.Client, kvstore.AsyncClient])
def test_bad_credentials_are_named_at_once(kind, tmp_path):
    with pytest.raises(ValueError, match="not an access token") as raised:
        kind("https://a.test", token="kv_secret\r\nHost: b")
    assert "kv_secret" not in str(raised.value)
    with pytest.raises(ValueError, match="No such file"):
        kind("https://a.test", ca=tmp_path / "ca.pem")
    with pytest.raises(ValueError, match="holds no PEM certificate"):
        kind("https://a.test", ca=__file__)


class EmptyStatus(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n{}")


def test_a_running_client_follows_a_change_of_the_ca(connect, issuer):
    tls, new = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Authority.create()
    tls.load_cert_chain(*issuer.files(1))
    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyStatus) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"https://localhost:{server.server_port}"
        db = connect(url, discover=False, ca=issuer.ca, timeout=0.6)
        assert db.status() == {}
        issuer.ca.write_bytes(b"")  # As in the middle of a copy.
        assert db.status() == {}
        issuer.ca.write_bytes(issuer.authority.certificate + new.certificate)
        tls.load_cert_chain(*issuer.files(1, by=new))
        assert db.status() == {}
        issuer.ca.write_bytes(new.certificate)
        tls.load_cert_chain(*issuer.files(1))
        with pytest.raises(kvstore.Unavailable, match="certificate is refused"):
            db.status()
        server.shutdown()


def test_nodes_that_fail_alike_share_one_reason():
    reasons = {"a": "wrong CA", "b": "timed out", "c": "wrong CA"}
    failures = [NoAnswer(url, TransportFailure.UNREACHED, why) for url, why in reasons.items()]
    assert str(NoNode(failures)) == "a, c: wrong CA; b: timed out"
