"""Whatever a proxy puts on a connection, a call gets its own reply."""

import json
import signal
import socketserver
import threading
from contextlib import suppress
from http.client import parse_headers

import pytest

from kvstore import Client, KVError, Unavailable
from kvstore.client.transport.reply_parser import ReplyParser
from tests.client.harness import PATIENCE_S

HINTS = b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"


def body_of(value):
    return json.dumps({"results": [{"entry": {"key": "k", "value": value}}]}).encode()


def reply_of(value, headers=b""):
    body = body_of(value)
    return b"HTTP/1.1 200 OK\r\n%bContent-Length: %d\r\n\r\n%b" % (headers, len(body), body)


STRAY = reply_of("stray")


class Stub(socketserver.ThreadingTCPServer):
    """Answers a get with its key, through the next function in `script` if there is one."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Answer)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.script, self.links, self.echoes = [], [], False  # A link for each request.


class _Answer(socketserver.StreamRequestHandler):
    def handle(self):
        stub = self.server
        with suppress(ConnectionError):
            while self.rfile.readline():
                headers = parse_headers(self.rfile)
                key = json.loads(self.rfile.read(int(headers["Content-Length"])))["ops"][0]["key"]
                echo = b"KV-Echo: %b\r\n" % headers["KV-Echo"].encode() if stub.echoes else b""
                stub.links.append(self.request)
                answer = stub.script.pop(0) if stub.script else lambda reply: reply
                self.wfile.write(sent := answer(reply_of(key, echo)))
                if b"Connection: close" in sent:
                    return


@pytest.fixture
def stub():
    with Stub() as stub:
        threading.Thread(target=stub.serve_forever, args=(0.01,), daemon=True).start()
        yield stub
        stub.shutdown()


@pytest.fixture
def client(connect, stub):
    return connect(stub.url, discover=False)


def test_interim_replies_are_passed_over(client, stub):
    stub.script = 3 * [lambda reply: b"HTTP/1.1 100 Continue\r\n\r\n" + HINTS + reply]
    assert [client.get(key) for key in "abc"] == ["a", "b", "c"]
    assert len(stub.links) == 3 and len(set(stub.links)) == 1


def test_an_interim_reply_that_comes_alone_is_not_the_answer(connect, stub):
    stub.script = [lambda _: HINTS]
    assert connect(stub.url, discover=False, timeout=1.2).get("a") == "a"
    assert stub.links[0] is not stub.links[1]


@pytest.mark.parametrize("stray", [STRAY, STRAY[:-3], HINTS, b"junk"])
@pytest.mark.parametrize("while_idle", [False, True])
def test_a_connection_with_stray_bytes_is_not_used_again(client, stub, stray, while_idle):
    stub.script = [] if while_idle else [lambda reply: reply + stray]
    assert client.get("a") == "a"
    if while_idle:
        stub.links[0].sendall(stray)
    assert client.get("b") == "b"
    assert stub.links.count(stub.links[0]) == 1


def test_a_reply_to_an_earlier_request_is_not_taken_however_late_it_comes(client, stub):
    replies = []
    stub.echoes = True
    stub.script = [lambda reply: replies.append(reply) or reply, lambda _: replies[0]]
    assert [client.get(key) for key in "abc"] == ["a", "b", "c"]
    assert stub.links[1] is not stub.links[2]


@pytest.mark.parametrize("status", [b"101 Switching", b"204 No Content", b"304 Not Modified"])
def test_a_connection_that_may_still_owe_a_body_is_not_used_again(client, stub, status):
    stub.script = [lambda _: b"HTTP/1.1 %b\r\nContent-Length: 9\r\n\r\n" % status]
    with suppress(KVError):
        assert client.get("a") == "a"
    assert client.get("b") == "b"
    assert stub.links.count(stub.links[0]) == 1


def test_a_body_that_ends_with_its_connection_is_taken_only_whole(client, stub):
    head = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"
    stub.script = [lambda _: head + body_of("cut")[:-2], lambda _: head + body_of("a")]
    assert [client.get(key) for key in "ab"] == ["a", "b"]


def test_a_reply_that_stalls_is_not_left_for_the_next_call(connect, stub):
    client = connect(stub.url, discover=False, timeout=0.1)
    stub.script = [lambda reply: reply[:-5]]
    with pytest.raises(Unavailable):
        client.get("a")
    assert client.get("b") == "b"
    assert stub.links.count(stub.links[0]) == 1


def test_an_interrupted_reply_is_not_left_for_the_next_call(stub):
    def interrupt(reply):
        stub.links[0].sendall(reply[:-5])
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        interrupted.wait(PATIENCE_S)
        return reply[-5:]

    interrupted, stub.script = threading.Event(), [interrupt]
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with Client(stub.url, discover=False) as client:
            with pytest.raises(KeyboardInterrupt):
                client.get("a")
            interrupted.set()
            assert client.get("b") == "b"
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert stub.links[0] is not stub.links[1]


def test_an_interrupt_inside_the_parser_stays_an_interrupt():
    class Interrupted(ReplyParser):
        def on_body(self, piece):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Interrupted("GET").feed(STRAY)
    try:
        raise Unavailable("the caller is handling this")
    except Unavailable:
        with pytest.raises(KeyboardInterrupt):
            Interrupted("GET").feed(STRAY)


def test_a_reply_may_come_a_byte_at_a_time_and_one_to_head_has_no_body():
    get, head = ReplyParser("GET"), ReplyParser("HEAD")
    for byte in HINTS + STRAY:
        assert not get.is_whole
        get.feed(bytes([byte]))
    assert (get.is_whole, get.status, get.take_body()) == (True, 200, body_of("stray"))
    head.feed(STRAY.removesuffix(body_of("stray")))
    assert head.is_whole and not head.keeps_alive
