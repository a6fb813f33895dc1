"""What RFC 9110 and RFC 9112 ask of a server, and what proxies count on."""

import json
import socket
import time
from email.utils import parsedate_to_datetime
from urllib.parse import quote

import pytest

from tests.frontends.rest.test_protocol import INVALID, head, read_to_end
from tests.wire import Http, read_reply

FAILED = 412, "condition_failed"


def half_closed(node, data):
    with node.connect() as link:
        link.sendall(data)
        link.shutdown(socket.SHUT_WR)
        return read_to_end(link)


def statuses(data):
    return [int(reply[:3]) for reply in data.split(b"HTTP/1.1 ")[1:]]


def test_every_whole_request_is_answered_after_a_half_close(a, p):
    put = head("PUT", f"/v1/kv/{p}", "Content-Length: 2") + b"ab"
    assert statuses(half_closed(a, put)) == [200]
    assert statuses(half_closed(a, put + head("GET", f"/v1/kv/{p}") * 200)) == [200] * 201
    assert statuses(half_closed(a, put * 200 + put[:-1])) == [200] * 200 + [400]
    assert statuses(half_closed(a, put + put[:20])) == [200, 400]
    assert half_closed(a, b"") == b""


def test_a_half_close_ends_a_watch_but_not_a_backup(a, p):
    watch = half_closed(a, head("GET", f"/v1/watch?prefix={p}"))
    assert statuses(watch) == [200] and watch.endswith(b"\r\n0\r\n\r\n")
    backup = half_closed(a, head("GET", "/v1/backup"))
    assert len(backup) > 1000 and backup.endswith(b"\r\n0\r\n\r\n")


def test_every_reply_has_the_date(a, p):
    stream = a.request("HEAD", "/v1/watch")
    for reply in a.put(p, "v"), a.get(p, {"If-None-Match": "*"}), a.raw(b"?\r\n\r\n"), stream:
        assert abs(parsedate_to_datetime(reply.headers["Date"]).timestamp() - time.time()) < 60


def test_a_stream_tells_proxies_not_to_buffer_it(a):
    assert a.request("HEAD", "/v1/watch").headers["X-Accel-Buffering"] == "no"


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("GET /v1/txn", "POST, OPTIONS"),
        ("PATCH /v1/kv/k", "GET, HEAD, PUT, DELETE, POST, OPTIONS"),
        ("TRACE /v1/kv_base64/aw", "GET, HEAD, PUT, DELETE, POST, OPTIONS"),
        ("DELETE /health", "GET, HEAD, OPTIONS"),
        ("GET /v3/kv/put", "POST, OPTIONS"),
    ],
)
def test_a_wrong_method_gets_405_and_options_lists_the_right_ones(a, line, allowed):
    method, path = line.split()
    refusal, options = a.request(method, path), a.request("OPTIONS", path)
    assert refusal.error == (405, "no_such_route") and options.status == 200
    assert refusal.headers["Allow"] == options.headers["Allow"] == allowed


def test_a_health_check_by_options_needs_no_host_and_tells_the_truth(launch):
    cluster = launch(2, direct=True)
    node = Http(cluster.url(1))

    def checks():
        lines = (b"OPTIONS %s HTTP/1.0\r\n\r\n" % it for it in (b"/", b"*", b"/health?timeout=0.1"))
        return [node.raw(line).status for line in lines]

    assert checks()[:2] == [200, 200] and node.request("OPTIONS", "/health").status == 200
    cluster.kill(2)
    assert checks() == [200, 200, 503]


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"GET /health HTTP/1.1\r\n\r\n", 400),
        (head("GET", "/health", "Host: localhost"), 400),
        (b"GET /health HTTP/1.1\r\nHost: [broken\r\n\r\n", 400),
        (b"GET /health HTTP/1.1\r\nHost: user@localhost\r\n\r\n", 400),
        (head("GET", "http://elsewhere.example/health"), 403),
        (b"GET http://localhost:1/health HTTP/1.1\r\nHost: elsewhere.example\r\n\r\n", 200),
        (b"\r\n" + head("GET", "/health"), 200),
        (head("GET", "/health", "Name : value"), 400),
        (head("GET", "/health", "Name: a\rb"), 400),
        (head("GET", "/health", "Content-Length: 1", "Content-Length: 2"), 400),
        (head("BREW", "/health"), 501),
        (head("GET", "/" + "k" * 41_000), 414),
        (head("GET", "/" + "k" * 99_000), 414),
        (head("GET", "/" + "é" * 21_000), 414),
        (head("GET", "/health", "Long: " + "x" * 9000), 431),
    ],
    ids=lambda it: repr(it)[:60],
)
def test_a_head_gets_the_status_that_the_rfcs_name(a, data, status):
    assert a.raw(data).status == status


def test_a_chunked_body_in_http_1_0_ends_the_connection(a, p):
    start = head("PUT", f"/v1/kv/{p}", "Transfer-Encoding: chunked", "Connection: keep-alive")
    reply = a.raw(start.replace(b"HTTP/1.1", b"HTTP/1.0") + b"0\r\n\r\n")
    assert reply.headers["Connection"] == "close"


def test_a_target_may_hold_utf_8_as_curl_sends_it_and_be_cut_anywhere(a, p):
    key = f"{p}é€"
    put = head("PUT", f"/v1/kv/{key}?timeout=30", "Content-Length: 2") + "é".encode()
    with a.connect() as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for cut in range(put.index(b"HTTP")):
            link.sendall(put[:cut])
            a.request("OPTIONS", "*")  # By its end the node has read that part.
            link.sendall(put[cut:])
            assert read_reply(link).ok
    [entry] = a.raw(head("GET", f"/v1/kv?prefix={p}é")).ok["entries"]
    assert (entry["key"], entry["value"], entry["version"]) == (key, "é", cut + 1)
    assert a.raw(head("GET", f"/v1/kv/{quote(p)}\x7fé")).error == INVALID


def test_a_body_is_never_taken_for_the_line_of_a_request_after_it(a, p):
    body = f"DELETE /v1/kv/{p}é HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
    with a.connect() as link:
        length = f"Content-Length: {len(body)}"
        link.sendall(head("PUT", f"/v1/kv/{quote(p + 'é')}", length, "Expect: 100-continue"))
        assert b"100 Continue" in link.recv(100)
        link.sendall(body + head("GET", "/é", "Connection: close"))
        assert statuses(read_to_end(link))[0] == 200
    assert a.get(p + "é").body == body


def test_conditions_take_weak_tags_and_lists(a, b, p):
    def tag():
        return a.get(p).headers["ETag"]

    assert b.put(p, "1", {"If-Match": '"1", "2"'}).error == FAILED
    assert b.put(p, "1", {"If-None-Match": '"1"'}).ok
    for form in ("W/{}", '"other,tag", {},', '"999999999", W/{}'):
        old = form.format(tag())
        assert a.get(p, {"If-None-Match": old}).status == 304
        assert a.get(p, {"If-Match": old}).status == 200
        assert b.put(p, "1", {"If-None-Match": old}).error == FAILED
        once = {"If-Match": old, "Idempotency-Key": p + form}
        assert b.add(p, 1, once).ok == a.add(p, 1, once).ok
        assert b.delete(p, {"If-Match": old}).error == a.get(p, {"If-Match": old}).error == FAILED
        assert b.put(p, "1", {"If-None-Match": old}).ok
    assert b.put(p, "1", {"If-Match": '"other"'}).error == FAILED
    for wrong in (f"{tag()} {tag()}", '"7', f"*, {tag()}", "w/" + tag()):
        assert b.put(p, "1", {"If-Match": wrong}).error == INVALID


def test_a_page_behind_a_proxy_may_write_only_if_its_origin_is_listed(launch):
    listed = "kv.example,127.0.0.1:8080,https://safe.example"
    node = Http(launch(1, flags=["--allow-host", listed]).url(1))

    def post(origin, **more):
        return node.txn(json.dumps({"then": []}).encode(), {"Origin": origin, **more}).status

    for origin in ("http://KV.example:81", "http://127.0.0.1:8080", "https://safe.example"):
        assert post(origin) == 200
    for origin in ("http://127.0.0.1:81", "http://safe.example", "http://localhost", "kv.example"):
        assert post(origin) == 403
    assert post("http://other.example", **{"X-Forwarded-Host": "other.example"}) == 403
    assert post("http://kv.example", **{"Sec-Fetch-Site": "cross-site"}) == 403
