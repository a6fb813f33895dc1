"""Watches, mirrors and history on one node, and streams that break in chosen places."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from urllib.parse import parse_qsl, urlsplit

import pytest

from kvstore import AsyncClient, ForeignToken, HistoryTrimmed, Unavailable
from kvstore.client.core import watch_stream
from tests.client.harness import PATIENCE_S, dead_url, deliver, eventually, refuse

TRIMMED = {"error": {"code": "history_trimmed", "message": "trimmed"}}
CLOSING = {"error": {"code": "unavailable", "message": "closing"}}


def line(revision, *keys):
    events = [{"event": "put", "key": key, "value": key, "type": "text"} for key in keys]
    return ({"revision": revision} if revision else {"initial": True}) | {"events": events}


def stream(*pieces):
    """A fate: lines, raw bytes and events to wait for, and then the connection closes."""

    def fate(_):
        yield b"HTTP/1.0 200 OK\r\n\r\n"
        for piece in pieces:
            if isinstance(piece, threading.Event):
                piece.wait(PATIENCE_S)
            else:
                yield piece if isinstance(piece, bytes) else json.dumps(piece).encode() + b"\n"

    return fate


@pytest.fixture
def silence():
    yield (event := threading.Event())
    event.set()


def starts(proxy):
    """The `after` and `initial` of each watch that was asked for."""
    queries = [dict(parse_qsl(urlsplit(s.path).query)) for s in proxy.seen if "/watch" in s.path]
    return [(query.get("after"), query.get("initial")) for query in queries]


def test_a_watch_gives_the_changes_to_its_keys(db):
    db.put("p +/old", 1)
    watch = db.watch(prefix="p +/", initial=True, previous=True)
    db.put("other", 0)
    revision = db.put("p +/old", large := "x" * 700_000)
    db.put(b"p +/\xff", b"\0", ttl=0.01)
    old, new, brief, gone = islice(watch, 4)
    assert (old.initial, old.key, old.value) == (True, "p +/old", 1)
    assert (new.initial, new.revision, new.value, new.previous.value) == (False, revision, large, 1)
    assert (brief.event, brief.key, brief.value) == ("put", b"p +/\xff", b"\0")
    assert (gone.event, gone.key, gone.entry, gone.expired) == ("delete", brief.key, None, True)
    watch.close()


def test_a_watchs_revision_is_never_inside_a_transaction(db):
    before = db.put("a", 0)
    db.txn(then=[{"op": "put", "key": key, "value": 1} for key in "abc"])
    watch = db.watch(start="a", end="d", after=before)
    assert (next(watch).key, watch.revision) == ("a", before)
    rest = next(watch.updates())
    assert ([change.key for change in rest.changes], watch.revision) == (["b", "c"], before + 1)
    watch.close()


def test_closing_a_watch_ends_a_wait_for_it(db):
    watch = db.watch("k")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(list, watch)
        time.sleep(0.05)
        watch.close()
        assert waiting.result(PATIENCE_S) == []


def test_cancelling_a_wait_for_a_change_loses_nothing(url):
    async def story():
        async with AsyncClient(url) as db, db.watch("k") as watch:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(watch), 0.02)
            await db.put("k", 1)
            return await asyncio.wait_for(anext(watch), PATIENCE_S)

    assert asyncio.run(story()).value == 1


def test_a_watch_resumes_after_its_last_whole_line(proxied, proxy, silence, monkeypatch):
    monkeypatch.setattr(watch_stream, "_SILENCE_S_MAX", 0.5)
    proxy.script = [
        deliver,
        stream(line(3), line(4, "a"), json.dumps(line(5, "b")).encode()),
        refuse(503, "unavailable"),
        stream(line(4), line(5, "b"), line(8), CLOSING),
        stream(line(8), line(9, "c"), silence, line(10, "too late")),
        stream(line(9), line(10, "d"), TRIMMED),
    ]
    proxy.then = refuse(410, "history_trimmed")
    keys = []
    with pytest.raises(HistoryTrimmed):
        keys.extend(change.key for change in proxied.watch())
    assert keys == ["a", "b", "c", "d"]
    assert [after for after, _ in starts(proxy)][:5] == [None, "4", "4", "8", "9"]


def test_interrupted_initial_entries_are_forgotten(proxied, proxy):
    proxy.script = [
        deliver,
        stream(line(None, "a", "deleted meanwhile")),
        stream(line(None, "a"), line(None, "b"), line(7)),
        stream(line(7), line(8, "c")),
    ]
    watch = proxied.watch(initial=True)
    assert [change.key for change in islice(watch, 3)] == ["a", "b", "c"]
    assert starts(proxy) == [(None, "true"), (None, "true"), ("7", None)]
    watch.close()


def test_a_watch_does_not_resume_in_another_cluster(proxied, proxy):
    proxy.script = [lambda _: (200, {}, b'{"cluster": "abc"}'), stream(line(1))]
    with pytest.raises(ForeignToken):
        next(proxied.watch())


def test_a_watch_that_cannot_start_says_so(connect):
    with dead_url() as url, pytest.raises(Unavailable):
        connect(url).watch()


def test_a_mirror_shows_whole_transactions_until_its_client_closes(db):
    db.put("m/a", 0), db.put("m/b", 0), db.put("m/gone", 0), db.put("other", 0)
    mirror = db.mirror("m/")
    assert (mirror, mirror.stale) == ({"m/a": 0, "m/b": 0, "m/gone": 0}, False)
    before = mirror.snapshot()
    db.delete("m/gone")
    for _ in range(20):
        done = db.txn(then=[{"op": "add", "key": key, "by": 1} for key in ("m/a", "m/b")])
        assert (seen := mirror.snapshot())["m/a"] == seen["m/b"]
    eventually(lambda: mirror.revision == done.revision)
    assert (mirror, before["m/a"]) == ({"m/a": 20, "m/b": 20}, 0)
    db.close()
    eventually(lambda: mirror.stale)


def test_a_mirror_is_stale_until_it_has_reloaded_after_a_trim(proxied, proxy, silence):
    trim, finish = threading.Event(), threading.Event()
    proxy.script = [
        deliver,
        stream(line(None, "old"), line(3), trim, TRIMMED),
        deliver,
        stream(line(None, "new"), finish, line(9), silence),
    ]
    mirror = proxied.mirror("")
    trim.set()
    eventually(lambda: not proxy.script)
    assert (list(mirror), mirror.revision, mirror.stale) == (["old"], 3, True)
    finish.set()
    eventually(lambda: not mirror.stale)
    assert (list(mirror), mirror.revision) == (["new"], 9)


def test_history_pages_back_to_the_first_write(db):
    key = f"h/../{time.time_ns()}"
    db.batch([{"op": "put", "key": key, "value": n} for n in range(1005)])
    db.delete(key)
    assert [change.value for change in db.history(key)] == [None, *reversed(range(1005))]
    assert [change.event for change in db.history(key, limit=2)] == ["delete", "put"]
