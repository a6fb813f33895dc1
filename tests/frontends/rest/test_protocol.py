"""HTTP itself: routes, headers, framing, browsers, and the operator's endpoints."""

import socket

import pytest

from tests.wire import eventually, read_reply

INVALID = 400, "invalid_request"


def head(method, path, *headers):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def read_to_end(link):
    with link.makefile("rb") as stream:
        return stream.read()


@pytest.mark.parametrize(
    "line",
    ["GET /v1", "GET /v1/kvx", "POST /v1/txn/x", "OPTIONS /v1", "GET *"],
)
def test_an_unknown_route_is_a_json_error(a, line):
    assert a.request(*line.split()).error == (404, "no_such_route")


@pytest.mark.parametrize(
    "line",
    [
        *["GET /v1/kv/k", "PUT /v1/kv/k", "DELETE /v1/kv/k", "GET /v1/kv", "GET /health"],
        "GET /v1/status",
    ],
)
def test_an_unknown_parameter_is_named(a, line):
    reply = a.request(*line.split(), colour="red")
    assert reply.error == INVALID and "colour" in reply.json["error"]["message"]


def test_a_timeout_is_positive_and_for_a_write_at_most_60(a, p):
    assert a.put(p, "v", timeout=60).ok and a.get(p, timeout=61).status == 200
    assert a.put(p, "v", timeout=60.1).error == INVALID
    for timeout in (0, -1, "nan", "inf", "1e999", "soon", ""):
        assert a.put(p, "v", timeout=timeout).error == a.get(p, timeout=timeout).error == INVALID


def test_no_reply_is_cached_or_run_by_a_browser(a, p):
    for reply in (a.put(p, "<script>", {"Content-Type": "text/html"}), a.get(p), a.get(p + "x")):
        assert reply.headers["Cache-Control"] == "no-store"
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert "sandbox" in reply.headers["Content-Security-Policy"]
        assert "Access-Control-Allow-Origin" not in reply.headers


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": b"\xff"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "elsewhere.example", "Origin": "http://elsewhere.example"},
        {"Host": "localhost.elsewhere.example"},
    ],
)
def test_another_sites_page_can_neither_read_nor_write(a, p, headers):
    assert a.put(p, "v", headers).error == a.get(p, headers).error == (403, "forbidden")
    assert a.get(p).status == 404


def test_the_nodes_own_page_may_write(a, p):
    assert a.put(p, "v", {"Origin": a.url, "Sec-Fetch-Site": "same-origin"}).ok
    assert a.put(p, "v", {"Host": "localhost:7401", "Origin": "http://localhost:7401"}).ok


@pytest.mark.parametrize(("suffix", "status"), [("", b"200"), ("missing", b"404")])
def test_head_has_the_headers_of_get_and_no_body(a, p, suffix, status):
    assert a.put(p, "hello").ok
    with a.connect() as link:
        link.sendall(head("HEAD", f"/v1/kv/{p}{suffix}", "Connection: close"))
        data = read_to_end(link)
    assert data.split()[1] == status and data.endswith(b"\r\n\r\n")
    assert b"Content-Length: %d\r\n" % len(a.get(p + suffix).body) in data


def test_not_modified_does_not_give_the_value_a_length_of_zero(a, p):
    assert a.put(p, "hello").ok
    reply = a.get(p, {"If-None-Match": "*"})
    assert reply.status == 304 and "Content-Length" not in reply.headers


def test_pipelined_requests_are_answered_in_order(a, p):
    path = f"/v1/kv/{p}"
    with a.connect() as link:
        link.sendall(
            head("PUT", path + "?bad=1", "Content-Length: 3")
            + b"one"
            + head("PUT", path, "Content-Length: 3")
            + b"two"
            + head("GET", path, "Connection: close")
        )
        replies = read_to_end(link).split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"400", b"200", b"200"]
    assert replies[2].endswith(b"two")


def test_http_1_0_is_answered_and_closed(a):
    with a.connect() as link:
        link.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        assert read_to_end(link).split()[1] == b"200"


def test_a_client_that_expects_100_continue_gets_it(a, b, p):
    with a.connect() as link:
        link.sendall(head("PUT", f"/v1/kv/{p}", "Content-Length: 5", "Expect: 100-continue"))
        assert link.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        link.sendall(b"hello")
        assert read_reply(link).ok
    assert b.get(p).body == b"hello"


def test_http_1_0_is_never_sent_100_continue(a, p):
    data = head("PUT", f"/v1/kv/{p}", "Content-Length: 1", "Expect: 100-continue")
    with a.connect() as link:
        link.sendall(data.replace(b"HTTP/1.1", b"HTTP/1.0"))
        assert a.get(p).status == 404  # By now the head has been handled.
        link.sendall(b"v")
        assert read_to_end(link).split()[1] == b"200"


def test_a_body_refused_unsent_ends_the_connection(a, p):
    """Otherwise the client's next request would be swallowed as that body."""
    reply = a.raw(head("PUT", f"/v1/kv/{p}", "Content-Length: 9999999", "Expect: 100-continue"))
    assert reply.error == (413, "too_large")
    assert reply.headers["Connection"] == "close"


def test_a_body_may_be_chunked(a, b, p):
    assert a.request("PUT", f"/v1/kv/{p}", iter([b"one ", b"x" * 300_000, b" two"])).ok
    assert b.get(p).body == b"one " + b"x" * 300_000 + b" two"
    assert a.request("POST", "/v1/txn", iter([b'{"then"', b": []}"])).ok["ok"]


@pytest.mark.parametrize("protocol", ["h2c", "websocket"])
def test_an_offer_to_upgrade_does_not_lose_the_body(a, b, p, protocol):
    """Java's client and `curl --http2` offer h2c on their first request."""
    offer = "Connection: Upgrade", f"Upgrade: {protocol}"
    assert a.raw(head("PUT", f"/v1/kv/{p}", "Content-Length: 5", *offer) + b"hello").ok
    assert b.get(p).body == b"hello"


@pytest.mark.parametrize(
    "header",
    [
        *["Content-Encoding: gzip", "Content-Encoding: identity, br"],
        *["Transfer-Encoding: gzip", "Transfer-Encoding: gzip, chunked"],
        "Transfer-Encoding: deflate\r\nTransfer-Encoding: chunked",
        *["Content-Range: bytes 0-1/10", "Range: bytes=0-1", "X-Update-Range: append"],
        "Content-Transfer-Encoding: base64",
    ],
)
def test_a_body_that_is_encoded_or_only_a_part_is_refused_with_the_cause(a, p, header):
    name = header.partition(":")[0]
    framing = [] if name == "Transfer-Encoding" else ["Transfer-Encoding: chunked"]
    for line in (f"PUT /v1/kv/{p}", "PUT /v1/sessions/s/k", "POST /v1/txn", "POST /v3/kv/range"):
        reply = a.raw(head(*line.split(), header, *framing) + b"2\r\n{}\r\n0\r\n\r\n")
        assert reply.status == 400 and name.encode() in reply.body
    assert a.get(p).status == 404


def test_codings_that_change_nothing_are_taken_in_any_case(a, p):
    start = head("PUT", f"/v1/kv/{p}", "Content-Encoding: Identity", "Transfer-Encoding: Chunked")
    assert a.raw(start + b"2\r\nab\r\n0\r\n\r\n").ok and a.get(p).body == b"ab"


def test_a_name_in_a_path_may_be_base64url(a):
    assert a.request("PUT", "/v1/kv_base64/Li4vL_8", b"v").ok
    assert a.request("GET", "/v1/kv/..%2F%2F%FF").body == b"v"
    assert a.request("DELETE", "/v1/kv_base64/Li4vL_8=").json["deleted"] == 1
    for wrong in ("", "a", "YQ/", "Y+Q", "Y%51"):
        assert a.request("GET", f"/v1/kv_base64/{wrong}").error == INVALID


def test_a_reply_repeats_the_echo_of_its_request(a, p):
    assert a.raw(head("GET", f"/v1/kv/{p}", "KV-Echo: a1")).headers["KV-Echo"] == "a1"


@pytest.mark.parametrize(
    ("framing", "part"),
    [
        ("Content-Length: 10", b"half"),
        ("Transfer-Encoding: chunked", b"4\r\nhalf\r\n"),
        ("Transfer-Encoding: chunked", b"4\r\nhalf\r\nnonsense\r\n"),
    ],
)
def test_a_body_that_is_cut_short_is_not_stored(a, p, framing, part):
    with a.connect() as link:
        link.sendall(head("PUT", f"/v1/kv/{p}", framing, "Expect: 100-continue"))
        assert b"100 Continue" in link.recv(100)
        link.sendall(part)
        link.shutdown(socket.SHUT_WR)
        assert b" 200 " not in read_to_end(link)
    assert a.put(p + "later", "v").ok
    assert a.get(p).status == 404


def test_a_write_whose_client_has_left_harms_nobody(a, p):
    with a.connect() as link:
        link.sendall(head("PUT", f"/v1/kv/{p}", "Content-Length: 1") + b"v")
    assert a.put(p, "w").ok


@pytest.mark.parametrize(
    "data",
    [
        b"\x16\x03\x01\x02\x00\x01\r\n\r\n",
        head("GET", "/v1/kv/" + "k" * 41_000),
        head("GET", "/v1/kv/k", "X-Long: " + "x" * 9000),
        head("GET", "/v1/kv/k?€=€"),
        head("GET", "http://[broken/v1/kv"),
        head("GET", "http://localhost:port/v1/kv"),
        head("CONNECT", "localhost:1"),
        head("PUT", "/v1/kv/k", "Content-Length: -1"),
        head("PUT", "/v1/kv/k", "Content-Length: 1", "Transfer-Encoding: chunked"),
    ],
    ids=lambda data: repr(data[:32]),
)
def test_malformed_http_is_the_clients_error(a, data):
    assert 400 <= a.raw(data).status < 500


def test_every_node_is_healthy_and_describes_the_same_cluster(cluster, a, b, c, p):
    revision = a.put(p, "v").ok["revision"]
    eventually(lambda: all(cluster.status(node)["can_lose"] == 1 for node in cluster.ids))
    statuses = []
    for node in (a, b, c):
        assert node.request("GET", "/health").ok and node.request("GET", "/health", local=True).ok
        statuses.append(node.request("GET", "/v1/status").ok)
    assert len({(s["primary"], s["epoch"], s["cluster"]) for s in statuses}) == 1
    for node, status in zip(cluster.ids, statuses, strict=True):
        assert (status["id"], status["revision"], status["oldest_revision"]) == (node, revision, 0)
        assert status["role"] == ("primary" if status["primary"] == node else "replica")
        assert [member["url"] for member in status["members"]] == cluster.urls
        for member in status["members"]:
            assert member["voting"] and member["reachable"] and member["lag"] >= 0
            assert member["peer"] and member["version"]
