"""`/v1/watch`."""

import json
import os
import signal
import socket
from contextlib import suppress

import pytest

from tests.frontends.rest.streams import AS_EVENTS, brief, watch
from tests.wire import Http, eventually, put

INVALID = (400, "invalid_request")
MIB = 1 << 20


def test_a_watch_names_its_start_then_has_a_line_for_each_revision(a, b, p):
    start = b.put(p + "old", "v").ok["revision"]
    with watch(a, prefix=p) as stream:
        assert stream.headers["Content-Type"] == "application/x-ndjson"
        assert stream.line() == {"revision": start, "events": []}
        assert b.put("outside" + p, "v").ok
        both = b.run(put(p + "new", "1"), {"op": "delete", "key": p + "old"}).ok["revision"]
        line = stream.change()
    assert line["revision"] == both
    assert brief(line) == [("put", p + "new", "1"), ("delete", p + "old", None)]
    assert line["events"][0] == {"event": "put"} | b.get(p + "new", entry=True).ok


@pytest.mark.parametrize(
    ("span", "seen"),
    [({"key": "b"}, ["b"]), ({"prefix": "b"}, ["b", "bb"]), ({"start": "a", "end": "bb"}, "ab")],
)
def test_it_covers_a_key_a_prefix_or_a_range_live_or_from_the_past(a, b, p, span, seen):
    span = {name: p + key for name, key in span.items()}
    with watch(a, **span) as live:
        start = live.line()["revision"]
        assert b.batch([put(p + key) for key in ("a", "b", "bb", "c", "b")]).ok
        with watch(b, after=start, **span) as resumed:
            assert resumed.line() == {"revision": start, "events": []}
            for key in [*seen, "b"]:
                assert brief(line := live.change()) == [("put", p + key, "v")]
                assert resumed.change() == line


def test_initial_entries_come_first_in_lines_with_no_revision(a, b, p):
    keys = [f"{p}{n:03d}" for n in range(300)]
    start = a.run(*[put(key, "v" * 1000) for key in keys]).ok["revision"]
    assert a.delete(keys[0]).ok
    with watch(b, prefix=p, initial="true", after=start) as stream:
        lines = list(iter(stream.line, {"revision": start, "events": []}))
        assert len(lines) > 1 and all(set(line) == {"initial", "events"} for line in lines)
        assert [event["key"] for line in lines for event in line["events"]] == keys
        assert brief(stream.change()) == [("delete", keys[0], None)]


def test_with_previous_every_event_has_the_entry_it_replaced_or_null(a, p):
    assert a.put(p, "0").ok and a.put(p, "1").ok
    first = a.get(p, entry=True).ok
    with watch(a, key=p, previous="true", initial="true") as stream:
        assert a.delete(p).ok and a.put(p, "2").ok
        assert [stream.change()["events"][0]["previous"] for _ in range(3)] == [None, first, None]


def test_any_key_and_value_stay_on_one_line(a, p):
    laid_out = b'{\r\n"big": 123456789012345678901234567890,\n\n"text": "a\\nb"}'
    with watch(a, prefix=p) as lines, watch(a, AS_EVENTS, prefix=p) as events:
        assert a.put(p, laid_out, {"Content-Type": "application/json"}).ok
        assert a.put(p.encode() + b"\xff", b"\xfe").ok
        assert (line := lines.change())["events"][0]["value"] == json.loads(laid_out)
        assert {"key_base64", "value_base64"} <= set(lines.change()["events"][0])
        assert line in [events.event()[1] for _ in range(2)]


def test_expiry_shows_as_a_delete(a, p):
    with watch(a, key=p) as stream:
        assert a.put(p, "v", ttl=0.05).ok
        assert "expires" in stream.change()["events"][0]
        assert stream.change()["events"][0].items() >= {("event", "delete"), ("expired", True)}


def test_server_sent_events_have_ids_and_last_event_id_overrides_the_query(a, b, p):
    first, second = (a.put(p, value).ok["revision"] for value in "12")
    with watch(b, AS_EVENTS, key=p, initial="true") as stream:
        assert stream.headers["Content-Type"] == "text/event-stream"
        event_id, initial = stream.event()
        assert (event_id, initial["initial"]) == (None, True)
        assert stream.event() == (str(second), {"revision": second, "events": []})
    resume = AS_EVENTS | {"Last-Event-ID": str(first)}
    with watch(b, resume, key=p, initial="true", after=0) as stream:
        assert stream.event() == (str(first), {"revision": first, "events": []})
        event_id, line = stream.event()
        assert (event_id, brief(line)) == (str(second), [("put", p, "2")])


def test_a_node_that_cannot_start_an_event_stream_yet_does_not_make_a_browser_give_up(a, p):
    ahead = {"key": p, "after": 10**15, "consistency": "causal", "timeout": 0.01}
    assert a.request("GET", "/v1/watch", **ahead).error == (503, "behind_token")
    with watch(a, AS_EVENTS, **ahead) as stream:  # After any other status it never tries again.
        assert stream.headers["Content-Type"] == "text/event-stream"
        assert stream.event()[1]["error"]["code"] == "behind_token"
        assert stream.raw_line() == b""


def test_a_reader_that_stalls_holds_up_nobody_and_misses_nothing(a, b, p):
    with watch(a, prefix=p, initial="true") as stalled, watch(a, prefix=p) as quick:
        revisions = []
        for _ in range(4):
            revisions.append(b.put(p, "v" * 3 * MIB).ok["revision"])
            assert quick.change()["revision"] == revisions[-1]
        revisions.append(b.delete(p).ok["revision"])
        assert [stalled.change().get("revision") for _ in revisions] == revisions


def test_head_and_http_1_0_work(a, p):
    assert a.request("HEAD", "/v1/watch", key=p).status == 200
    with a.connect() as link, link.makefile("rb") as reader:
        link.sendall(b"GET /v1/watch?key=x HTTP/1.0\r\n\r\n")
        while reader.readline().strip():
            pass
        assert json.loads(reader.readline())["events"] == []


def test_an_empty_range_is_watched_like_any_other(a, p):
    with watch(a, start=p, end=p) as empty, watch(a, prefix=p) as stream:
        assert empty.line()["events"] == []
        assert a.put(p, "v").ok and stream.change()


@pytest.mark.parametrize(
    "query",
    [
        *("key=", "key=a&prefix=a", "prefix=a&start=a", "start=b&end=a", "key=a&key=b", "limit=1"),
        *("after=-1", "after=1.5", "after=x", f"after={10**15}", f"after={10**30}"),
        *("initial=maybe", "previous=", "timeout=0"),
    ],
)
@pytest.mark.parametrize("headers", [{}, AS_EVENTS], ids=["lines", "events"])
def test_a_bad_query_is_refused_with_a_status(a, query, headers):
    assert a.request("GET", f"/v1/watch?{query}", headers=headers).error == INVALID


@pytest.mark.parametrize("last", ["x", "-1", "1.0", "9" * 18, "9" * 5000, "\xb2"])
def test_a_bad_last_event_id_is_refused(a, last):
    assert a.request("GET", "/v1/watch", headers={"Last-Event-ID": last}).error == INVALID


def test_a_watch_from_before_the_history_is_refused(launch):
    node = Http(launch(1, flags=["--history", "1ms"]).url(1))
    assert node.put("door", "v").ok
    eventually(lambda: node.request("GET", "/v1/status").ok["oldest_revision"])
    for path in "/v1/watch?after=0", "/v1/history?at=1":
        assert node.request("GET", path).error == (410, "history_trimmed")


def test_sigterm_ends_streams_and_waits_for_no_reader_that_has_stalled(launch):
    cluster = launch(1)
    node = Http(cluster.url(1))
    with watch(node, key="quiet") as stream, node.connect() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, MIB // 4)
        stalled.sendall(b"GET /v1/watch?key=big&after=0 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert stalled.recv(1)
        with watch(node, key="big") as quick:
            for _ in range(4):
                assert node.put("big", "v" * 3 * MIB).ok and quick.change()
        os.kill(cluster.pid(1), signal.SIGTERM)
        assert stream.change()["error"]["code"] == "unavailable"
        assert stream.raw_line() == b""
        rest = b""
        with suppress(ConnectionResetError):
            while data := stalled.recv(MIB):
                rest = rest[-5:] + data
        assert not rest.endswith(b"0\r\n\r\n")  # It was dropped, not kept until it read on.
