"""Watches at their edges: large revisions, shared streams, slow readers and lost history."""

import re
import sys
from pathlib import Path
from random import Random

import pytest

from kvstore.api.limits import MIB
from tests.frontends.etcd.wire import V3, b64, form, under
from tests.wire import eventually, put

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def test_a_large_revision_is_one_chunk_live_and_replayed(v3, v1, p):
    with v3.watch(under(p)) as live:
        start = int(live.result()["header"]["revision"]) + 1
        assert v1.run(*(put(f"{p}{n}", "x" * 2000) for n in range(800))).ok
        v1.delete(p + "0")
        with v3.watch(under(p, start_revision=start)) as replayed:
            assert replayed.result()["created"]
            for stream in live, replayed:
                assert len(stream.result()["events"]) == 800
                deleted = form(key=p + "0", mod_revision=str(start + 1))
                assert stream.result()["events"] == [{"type": "DELETE", "kv": deleted}]


def test_watches_share_a_stream_and_may_start_in_the_future(v3, p):
    now = v3.put(p)
    creates = form(key=p), form(key=p, start_revision=now + 2), form(key="b", range_end="a")
    with v3.watch(*creates, then=[{"cancel_request": {}}]) as stream:
        answers = [stream.result() for _ in range(4)]
        assert [answer.get("watch_id") for answer in answers] == [None, "1", "-1", None]
        assert [answer.get("canceled") for answer in answers] == [None, None, True, True]
        v3.put(p, "early"), v3.put(p, "due")
        result = stream.result()
        assert result["watch_id"] == "1"
        assert [event["kv"]["value"] for event in result["events"]] == [b64("due")]


def test_compaction_keeps_its_own_revision_whole(v3, p):
    before = v3.put(p)
    at = int(v3.ok("kv/deleterange", form(key=p))["header"]["revision"])
    v3.ok("kv/compaction", {"revision": at})
    compacted = 400, 11, "mvcc: required revision has been compacted"
    assert v3.error("kv/range", form(key=p, revision=before)) == compacted
    assert v3.error("kv/compaction", {"revision": at}) == compacted
    with v3.watch(form(key=p, start_revision=at)) as stream:
        stream.result()
        assert stream.events(1)[0]["type"] == "DELETE"
    with v3.watch(form(key=p, start_revision=before)) as stream:
        stream.result()
        assert stream.result()["compact_revision"] == str(at)
        assert stream.message() is None


def test_an_idle_store_can_be_watched_from_its_trimmed_revision(launch):
    cluster = launch(1, direct=True, flags=["--history", "1ms"])
    v3 = V3(cluster.url(1))
    v3.put("a"), (at := v3.put("b"))
    eventually(lambda: cluster.status(1)["oldest_revision"] == at - 1)
    with v3.watch(form(key="a", range_end="z", start_revision=at)) as stream:
        stream.result()
        assert [event["kv"]["key"] for event in stream.events(1)] == [b64("b")]
        v3.ok("kv/deleterange", form(key="a"))
        assert [event["type"] for event in stream.events(1)] == ["DELETE"]

    # A trimmed delete cannot be sent, and must not be passed over.
    eventually(lambda: cluster.status(1)["oldest_revision"] == at)
    with v3.watch(form(key="a", range_end="z", start_revision=at + 1)) as stream:
        stream.result()
        v3.put("c")
        assert stream.result().get("compact_revision") == str(at + 2)


def peak_bytes(pid):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@on_linux
@pytest.mark.parametrize("replayed", [False, True])
def test_a_slow_stream_holds_one_message_however_many_watches_it_has(launch, replayed):
    cluster, count = launch(1, direct=True), 150
    v3 = V3(cluster.url(1))
    at = v3.put("k", "x" * (MIB // 2)) + (not replayed)
    before = peak_bytes(cluster.pid(1))
    with v3.watch(*[form(key="k", start_revision=at)] * count) as stream:
        assert all(stream.result()["created"] for _ in range(count))
        with v3.watch(form(key="other")) as other:  # It is fed after the others.
            other.result()
            replayed or v3.put("k", "x" * (MIB // 2))
            v3.put("other")
            other.events(1)
        sent = []
        for _ in range(count):
            result = stream.result()
            sent += [
                (int(result.get("watch_id", 0)), e["kv"]["mod_revision"]) for e in result["events"]
            ]
    assert sorted(sent) == [(watch, str(at)) for watch in range(count)]
    assert peak_bytes(cluster.pid(1)) - before < 30 * MIB


def test_watches_that_take_turns_get_each_event_once_and_in_order(v3, v1, p):
    random, start = Random(1), v3.put(p) + 1
    prefixes = [p, p + "a", p + "b", p + "a", p + "b1"]
    written, sent = [], [[] for _ in prefixes]
    with v3.watch(*(under(prefix, start_revision=start) for prefix in prefixes)) as stream:
        assert all(stream.result()["created"] for _ in prefixes)

        def read():
            result = stream.result()
            got = sent[int(result.get("watch_id", 0))]
            new = [(int(e["kv"]["mod_revision"]), e["kv"]["key"]) for e in result["events"]]
            assert not got or got[-1][0] < new[0][0]  # No revision is split.
            got += new

        for revision in range(start, start + 60):
            count, size = random.choice([(1, 10), (3, 10), (1, 300_000), (30, 40_000)])
            keys = [f"{p}{random.choice('ab')}{n}" for n in range(count)]
            assert v1.run(*(put(key, "x" * size) for key in keys)).ok
            written += [(revision, key) for key in keys]
            if random.random() < 0.3:
                read()
        owed = [
            [(at, b64(key)) for at, key in written if key.startswith(prefix)] for prefix in prefixes
        ]
        while sum(map(len, sent)) < sum(map(len, owed)):
            read()
    assert sent == owed


def test_a_watch_whose_start_is_lost_while_it_waits_is_canceled(launch):
    cluster = launch(1, direct=True, flags=["--history", "1ms"])
    v3 = V3(cluster.url(1))
    puts = [{"request_put": form(key=f"k{n}", value="x" * (3 * MIB))} for n in range(3)]
    at = int(v3.ok("kv/txn", {"success": puts})["header"]["revision"])
    eventually(lambda: cluster.status(1)["oldest_revision"] == at - 1)
    with v3.watch(*[under("k", start_revision=at)] * 2) as stream:
        stream.result()
        stream.await_bytes()  # The first one's puts, which fill the connection.
        v3.put("other")
        eventually(lambda: cluster.status(1)["oldest_revision"] == at)
        assert len(stream.result()["events"]) == 3
        assert stream.result()["created"]
        canceled = stream.result()
        assert (canceled["watch_id"], canceled["compact_revision"]) == ("1", str(at + 1))
    assert "Traceback" not in cluster.log(1)


def test_a_node_that_stops_says_so_once(launch):
    cluster = launch(1, direct=True)
    with V3(cluster.url(1)).watch(form(key="a"), form(key="b")) as stream:
        stream.result(), stream.result()
        cluster.stop(1)
        assert stream.message()["error"]["grpc_code"] == 14
        assert stream.message() is None


def test_a_watch_that_falls_out_of_the_history_ends_alone(launch):
    cluster = launch(1, direct=True, flags=["--history", "1ms"])
    v3 = V3(cluster.url(1))
    with v3.watch(form(key="busy"), form(key="quiet")) as stream:
        stream.result(), stream.result()
        written = [v3.put("busy", "x" * (2 * MIB)) for _ in range(12)]
        eventually(lambda: cluster.status(1)["oldest_revision"] == written[-1] - 1)
        sent = []
        while "events" in (result := stream.result()):
            sent += [int(event["kv"]["mod_revision"]) for event in result["events"]]
        assert result["compact_revision"] and "watch_id" not in result
        assert sent == written[: len(sent)]
        v3.put("quiet")
        assert stream.result()["watch_id"] == "1"


@on_linux
def test_an_idle_watch_probes_its_client(v3, p):
    def timers():
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        return [row[5][:2] for row in rows if (row[1][-4:], row[2][-4:]) == ports]

    with v3.watch(form(key=p)) as stream:
        stream.result()
        ends = stream.thing.sock.getpeername(), stream.thing.sock.getsockname()
        ports = tuple(f"{port:04X}" for _, port in ends)
        eventually(lambda: timers() == ["02"])  # The kernel's keepalive timer.
