"""Watches on a two-way stream: progress, fragments, and the versions that events replace."""

from tests.frontends.etcd.grpc_wire import Grpc
from tests.frontends.etcd.wire import b64, form, under
from tests.wire import eventually, put

PROGRESS = {"progress_request": {}}
SMALL_WINDOW = [("grpc.http2.bdp_probe", 0)]


def revision_of(result):
    return int(result["header"]["revision"])


def test_a_stream_outlasts_its_watches(rpc, p):
    with rpc.watch(form(key=p)) as stream:
        stream.send({}, {"cancel_request": {}}, PROGRESS, {"create_request": form(key=p)})
        assert stream.result()["created"] and stream.result()["canceled"]
        assert stream.result()["watch_id"] == "1"
        stream.stop_sending()
        rpc.put(p)
        assert stream.events(1)


def test_a_new_watch_gets_an_answer_to_a_progress_request(rpc, p):
    now = rpc.put(p)
    for start in 0, now + 1:
        with rpc.watch(form(key=p, start_revision=start), then=[PROGRESS]) as stream:
            assert stream.result()["created"]
            progress = stream.result()
            assert progress.keys() == {"header", "watch_id"} and progress["watch_id"] == "-1"
            assert revision_of(progress) == now


def test_progress_counts_changes_that_no_watch_wants(rpc, p):
    with rpc.watch(form(key=p)) as stream:
        stream.result()
        now = rpc.put(p + "other")
        stream.send(PROGRESS)
        assert revision_of(stream.result()) == now


def test_progress_waits_for_a_watch_that_starts_in_the_future(rpc, p):
    """Or a client that lost its connection would resume from before its start."""
    now = rpc.put(p)
    with rpc.watch(form(key=p, start_revision=now + 3), then=[PROGRESS]) as stream:
        stream.result()
        rpc.put(p), rpc.put(p)
        assert revision_of(stream.result()) == now + 2


def test_progress_is_neither_ahead_of_events_nor_behind_them(rpc, v1, p):
    written = [rpc.put(p, "x" * 100_000) for _ in range(30)]
    creates = [form(key=p, start_revision=written[0])] * 3
    with rpc.watch(*creates, then=[PROGRESS]) as stream:
        sent = {}
        for _ in range(5):
            written.append(rpc.put(p))
            while (result := stream.result()).get("watch_id") != "-1":
                revisions = [int(event["kv"]["mod_revision"]) for event in result.get("events", [])]
                sent.setdefault(result.get("watch_id"), []).extend(revisions)
            assert list(sent.values()) == [[at for at in written if at <= revision_of(result)]] * 3
            stream.send(PROGRESS)


def test_fragments_fit_a_client_s_limit_and_nothing_comes_between_them(node, v1, p):
    creates = [under(p, fragment=True)] * 2
    options = [("grpc.max_receive_message_length", 1 << 20)]
    with Grpc(node, options) as rpc, rpc.watch(*creates) as stream:
        stream.result(), stream.result()
        assert v1.run(*(put(f"{p}{n:03}", "x" * 50_000) for n in range(120))).ok
        stream.send(PROGRESS, {"create_request": form(key=p)})
        whole = set()
        while len(whole) < 2:
            parts = [stream.result()]
            while parts[-1].get("fragment"):
                parts.append(stream.result())
            if keys := [event["kv"]["key"] for part in parts for event in part.get("events", [])]:
                assert keys == [b64(f"{p}{n:03}") for n in range(120)]
                [watch_id] = {part.get("watch_id") for part in parts}
                whole.add(watch_id)


def test_after_a_compaction_an_event_has_its_previous_version_or_is_not_sent(rpc, p):
    rpc.put(p, "old")
    at = rpc.put(p, "new")
    rpc.ok("kv/compaction", {"revision": at})
    with rpc.watch(form(key=p, start_revision=at, prev_kv=True)) as stream:
        stream.result()
        assert stream.result()["compact_revision"] == str(at + 1)
        stream.send({"create_request": form(key=p, start_revision=at + 1, prev_kv=True)})
        stream.result(), rpc.put(p, "newest")
        assert stream.events(1)[0]["prev_kv"]["value"] == b64("new")


def test_an_event_whose_previous_version_is_trimmed_is_not_sent_without_it(launch):
    cluster = launch(1, direct=True, flags=["--history", "1ms"])
    with Grpc(cluster.url(1)) as rpc:
        rpc.put("k"), (at := rpc.put("k"))
        eventually(lambda: cluster.status(1)["oldest_revision"] == at - 1)
        with rpc.watch(form(key="k", start_revision=at, prev_kv=True)) as stream:
            stream.result()
            rpc.put("k")
            assert stream.result().get("compact_revision") == str(at + 1)
            cluster.stop(1)
            assert stream.error()[0] == 14


def test_watches_that_share_events_get_them_all_before_the_progress(node, p):
    with Grpc(node, SMALL_WINDOW) as rpc, rpc.watch(*[under(p)] * 100) as stream:
        assert all(stream.result()["created"] for _ in range(100))
        # The first ones fill the stream, so the others wait in its outbox and are joined.
        written = [rpc.put(p, "x" * 400) for _ in range(40)]
        stream.send(PROGRESS)
        sent, responses = {}, 0
        while "events" in (result := stream.result()):
            responses += 1
            revisions = [int(event["kv"]["mod_revision"]) for event in result["events"]]
            sent.setdefault(result.get("watch_id"), []).extend(revisions)
        assert list(sent.values()) == [written] * 100 and revision_of(result) == written[-1]
        assert responses < 100 * len(written)
