"""nginx and HAProxy as docs/guides/proxies.md sets them up, and with nothing but their defaults."""

import gzip
import json
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from kvstore import Client
from kvstore.api.limits import KEY_BYTES_MAX, VALUE_BYTES_MAX
from kvstore.testing import LocalCluster, secrets
from tests.proxies.programs import Proxy, from_the_page
from tests.wire import Http

DEFAULTS = {
    "nginx": "server { listen ADDRESS; gzip_types *; location / { proxy_pass http://%s; } }",
    "haproxy": "listen kv\n bind ADDRESS\n option httpchk\n server db1 %s check inter 50ms\n",
}


@pytest.fixture(params=DEFAULTS)
def name(request):
    return request.param


@pytest.fixture
def proxy(name):
    with closing(Proxy(name)) as proxy:
        yield proxy


@pytest.fixture
def front(name, proxy, launch):
    cluster = launch(1, flags=["--allow-host", proxy.address])
    proxy.start(DEFAULTS[name] % urlsplit(cluster.url(1)).netloc)
    return Http(f"http://{proxy.address}")


def test_by_default_the_node_stays_up_and_the_dashboard_may_write(front):
    time.sleep(0.5)  # For several of HAProxy's checks.
    page = {"Origin": front.url, "Sec-Fetch-Site": "same-origin"}
    assert front.txn({"then": []}, page).ok
    assert front.txn({"then": []}, {"Origin": "http://elsewhere.example"}).status == 403


def test_by_default_a_watch_is_not_held_back(front):
    with closing(HTTPConnection(*front.address, timeout=20)) as link:
        link.request("GET", "/v1/watch?key=k")
        stream = link.getresponse()
        revision = front.put("k", "v").ok["revision"]
        while json.loads(stream.readline())["revision"] < revision:
            pass


def test_the_tag_of_a_compressed_reply_works(name, front):
    front.put("k", "v" * 1000)
    reply = front.get("k", {"Accept-Encoding": "gzip"})
    tag = reply.headers["ETag"]
    assert name != "nginx" or (tag.startswith("W/") and gzip.decompress(reply.body) == b"v" * 1000)
    assert front.get("k", {"If-None-Match": tag}).status == 304
    assert [front.put("k", "w", {"If-Match": tag}).status for _ in range(2)] == [200, 412]


def test_the_pages_balancer_has_tls_takes_the_limits_and_outlives_a_node(
    name, proxy, tmp_path, monkeypatch
):
    issue = secrets.Authority.issue

    def with_the_name(authority, node, hosts, *rest):
        return issue(authority, node, [*hosts, "kv.example"], *rest)

    monkeypatch.setattr(secrets.Authority, "issue", with_the_name)
    with LocalCluster(3, secure=True) as cluster:
        pem = tmp_path / "proxy.pem"
        pem.write_bytes(b"".join(it.read_bytes() for it in cluster._secrets.files(9)))
        proxy.start(from_the_page(name, cluster.urls, pem, cluster.ca))
        options = {"ca": cluster.ca, "token": cluster.token, "discover": False, "timeout": 30}
        with Client(f"https://{proxy.address}", **options) as db:
            key = b"\xfe" * KEY_BYTES_MAX
            db.put(key, bytes(VALUE_BYTES_MAX))
            assert [len(it.value) for it in db.list(start=key, end=key + b"\0")] == [
                VALUE_BYTES_MAX
            ]
            with db.watch("n") as changes:
                for count in range(1, 21):
                    if count == 10:
                        cluster.kill(cluster.primary())
                    assert db.add("n", 1) == count
                    assert next(changes).value == count
