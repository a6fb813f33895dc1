"""Queues over HTTP."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.frontends.rest.streams import brief, watch
from tests.wire import eventually, get, put


def enqueue(queue, value="v", **options):
    return {"op": "enqueue", "queue": queue, "value": value, **options}


def ack(queue, job):
    return {"op": "ack", "queue": queue, "receipt": job["receipt"]}


def post(node, path, body, headers=None):
    return node.request("POST", path, json.dumps(body), headers)


def take(node, queue, headers=None, **body):
    return post(node, f"/v1/queues/{quote(queue)}/take", body, headers)


def depth(node, queue):
    found = node.request("GET", f"/v1/queues/{queue}").ok
    return found["ready"], found["delayed"], found["taken"], found["dead"]


def takes_waiting(node):
    lines = node.request("GET", "/metrics").body.decode().splitlines()
    return next(float(it.split()[1]) for it in lines if it.startswith("kvstore_takes_waiting"))


def test_a_job_keeps_its_value_and_is_acknowledged_once(a, b, c, p):
    binary = {"op": "enqueue", "queue": p, "value_base64": "/w=="}
    a.run(put(p + "order"), enqueue(p, {"id": 7}), enqueue(p, "text"), binary, enqueue(p, delay=99))
    jobs = take(b, p, limit=9).ok["jobs"]
    assert [(it.get("value") or it["value_base64"], it["type"], it["attempt"]) for it in jobs] == [
        ({"id": 7}, "json", 1),
        ("text", "text", 1),
        ("/w==", "bytes", 1),
    ]
    assert c.run(ack(p, jobs[0]), put(p + "done", "1")).status == 200
    assert c.run(ack(p, jobs[0]), put(p + "done", "2")).error == (412, "condition_failed")
    assert a.get(p + "done").body == b"1" and depth(a, p) == (0, 1, 2, 0)
    assert take(a, p).ok == {"jobs": []}
    assert p in [it["name"] for it in a.request("GET", "/v1/queues").ok["queues"]]


def test_a_waiting_take_gets_a_new_job_and_another_gets_it_when_it_comes_back(a, b, c, p):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(take, a, p, wait=60, visibility=0.1)
        eventually(lambda: takes_waiting(a))
        c.batch([enqueue(p, max_attempts=2)])
        [first] = waiting.result().ok["jobs"]
    [second] = take(b, p, wait=60, visibility=0.1).ok["jobs"]
    assert second["attempt"] == 2 and a.run(ack(p, first)).status == 412
    assert take(c, p + "/dead", wait=60).ok["jobs"][0]["value"] == "v"
    assert depth(a, p) == (0, 0, 0, 1)


def test_a_repeated_take_gets_the_same_receipt_without_waiting(a, b, p):
    a.run(enqueue(p))
    first = take(a, p, {"Idempotency-Key": p}).ok
    again = take(b, p, {"Idempotency-Key": p}, wait=3600)
    assert again.ok == first and again.headers["Idempotent-Replayed"] == "true"


def test_a_take_whose_client_has_gone_gets_no_job(a, b, p):
    with a.connect() as link:
        head = f"POST /v1/queues/{p}/take HTTP/1.1\r\nHost: localhost\r\nContent-Length: 11\r\n\r\n"
        link.sendall(head.encode() + b'{"wait":60}')
        eventually(lambda: takes_waiting(a))
    b.run(enqueue(p))
    assert take(a, p, wait=20).ok["jobs"][0]["attempt"] == 1


@pytest.mark.parametrize("mode", ["optimistic", "2pl", "timestamp"])
def test_an_interactive_transaction_settles_jobs_only_at_its_commit(a, b, p, mode):
    def begin():
        steps = {"mode": mode, "ops": [get(p), ack(p, job), enqueue(p, "next")]}
        return "/v1/transactions/" + post(a, "/v1/transactions", steps).ok["id"]

    a.run(enqueue(p))
    [job] = take(a, p).ok["jobs"]
    winner, loser = begin(), begin()
    assert depth(b, p) == (0, 0, 1, 0)
    assert post(b, winner, {"commit": True}).ok["committed"]
    assert post(b, loser, {"commit": True}).error == (412, "condition_failed")
    reader = post(a, "/v1/transactions", {"mode": mode, "ops": [get(p)]}).ok["id"]
    post(a, f"/v1/transactions/{reader}", {"ops": [enqueue(p, "last")], "commit": True})
    assert [it["value"] for it in take(b, p, limit=9).ok["jobs"]] == ["next", "last"]


def test_jobs_show_in_no_watch_and_no_list_of_changes(a, p):
    after = a.put(p, "before").ok["revision"]
    with watch(a, after=after) as live:
        a.run(enqueue(p))
        a.run(ack(p, take(a, p).ok["jobs"][0]), put(p, "after"))
        with watch(a, after=after, previous="true") as late:
            for stream in live, late:
                while not (events := [it for it in brief(stream.change()) if it[1] in ("", p)]):
                    pass  # Another test's key has expired.
                assert events == [("put", p, "after")]
    changes = a.request("GET", "/v1/changes", after=after).ok["changes"]
    assert all(change["key"] for change in changes)


def test_bad_requests_name_their_cause(a, p):
    for reply, status, words in [
        (a.run(enqueue("")), 400, "name is empty"),
        (a.run(enqueue("q" * 256)), 413, "the limit is 255"),
        (a.run(enqueue(p, delay=-1)), 400, "delay"),
        (a.run(enqueue(p, max_attempts=0)), 400, "max_attempts"),
        (a.run({"op": "enqueue", "queue": p}), 400, "value"),
        (a.run(ack(p, {"receipt": "1-0"})), 400, "not a receipt"),
        (take(a, p, visibility=0), 400, "visibility"),
        (take(a, p, limit=101), 400, "limit"),
        (post(a, "/v1/queues/%ff/take", {}), 400, "UTF-8"),
        (post(a, "/v1/queues/q/ack", {}), 405, "/v1/txn"),
    ]:
        assert reply.status == status and words in reply.json["error"]["message"]
