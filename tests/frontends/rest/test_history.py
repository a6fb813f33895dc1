"""`/v1/history`."""

from datetime import datetime
from urllib.parse import quote

import pytest

from tests.wire import put

INVALID = (400, "invalid_request")


def history(node, key, **query):
    return node.request("GET", "/v1/history/" + quote(key, safe=""), **query)


def test_versions_are_events_newest_first_across_deletes(a, b, p):
    assert a.put(p, "1").ok and a.put(p, "2").ok and a.delete(p).ok and a.put(p, "3").ok
    page = history(b, p).ok
    seen = [(event["event"], event.get("value")) for event in page["versions"]]
    assert seen == [("put", "3"), ("delete", None), ("put", "2"), ("put", "1")]
    assert page["versions"][0] == {"event": "put"} | a.get(p, entry=True).ok
    assert (page["cursor"], page["complete"]) == (None, True)


def test_a_deleted_key_has_a_history_and_an_unknown_one_has_none(a, p):
    assert history(a, p).ok == {"versions": [], "cursor": None, "complete": True}
    assert a.put(p, "1").ok and a.delete(p).ok
    assert [event["event"] for event in history(a, p).ok["versions"]] == ["delete", "put"]


def test_pages_go_on_at_any_node_whatever_is_written_meanwhile(a, b, p):
    assert a.batch([put(p, n) for n in range(4)]).ok
    first = history(a, p, limit=2).ok
    assert a.put(p, "later").ok and a.put(p + "other", "v").ok
    last = history(b, p, limit=2, cursor=first["cursor"]).ok
    assert [event["value"] for event in first["versions"] + last["versions"]] == [3, 2, 1, 0]
    assert (first["complete"], last["complete"], last["cursor"]) == (False, True, None)
    assert history(a, p + "other", cursor=first["cursor"]).error == INVALID
    assert history(a, p, cursor=first["cursor"] + "9" * 9).error == INVALID
    assert history(a, p, cursor="1.1").error == (410, "foreign_token")


def test_a_time_gives_the_revision_that_the_store_had_then(a, b, p):
    for _ in range(20):
        revision = a.put(p, "v").ok["revision"]
        stamp = a.get(p, entry=True).ok["timestamp"].rpartition("-")[0]
        ms = round(datetime.fromisoformat(stamp).timestamp() * 1000)
        assert b.request("GET", "/v1/history", at=ms / 1000).ok["revision"] >= revision
        assert b.request("GET", "/v1/history", at=(ms - 1) / 1000).ok["revision"] < revision
    assert b.request("GET", "/v1/history", at=0).ok == {"revision": 0}
    assert b.request("GET", "/v1/history", at=1e11).ok["revision"] >= revision


@pytest.mark.parametrize(
    "rest",
    [
        *("", "?at=-1", "?at=nan", "?at=inf", "?at=1e12", "?at=noon", "?at=1&limit=1"),
        *("/", "/k?limit=0", "/k?limit=x", "/k?cursor=x", "/k?cursor=", "/k?at=1"),
    ],
)
def test_bad_input_is_refused(a, rest):
    assert a.request("GET", "/v1/history" + rest).error == INVALID
