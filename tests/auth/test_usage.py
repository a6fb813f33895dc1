"""Rates and quotas hold in every interface, and no token learns of another's keys or use."""

import asyncio
import json
from contextlib import aclosing
from queue import SimpleQueue

import pytest

from kvstore import AsyncClient, Client, QuotaExceeded, RateLimited
from kvstore.frontends.etcd.messages import pb
from tests.auth.holders import FORBIDDEN
from tests.frontends.etcd.grpc_wire import Grpc
from tests.frontends.etcd.wire import V3, form
from tests.frontends.rest.leases_and_locks import grant, post
from tests.wire import PATIENCE_S, put

LIMITED, FULL = (429, "rate_limited"), (507, "quota_exceeded")


def set_quota(admin, prefix, size):
    assert admin.request("PUT", "/v1/quotas", prefix=prefix, max_bytes=size).ok


def etcd_errors(holder, path, body):
    with Grpc(holder.url, token=holder.token) as grpc:
        return [each.error(path, body) for each in (V3(holder.url, holder.token), grpc)]


def test_a_token_sees_no_folder_size_key_or_name_beyond_its_grants(admin, p):
    mine, other = admin.issue(p + "a/", name="mine"), admin.issue(p + "b/", name="secret-team")
    writer = admin.issue(write=[p])
    for prefix in p, p + "a/", p + "b/":
        set_quota(admin, prefix, 5000)
    for holder, name in (mine, "a/"), (other, "b/"):
        for folder in "x/", "y/":
            holder.put(p + name + folder + "k", "v")
        assert holder.put(p + name + "x/k", "v", {"If-None-Match": "*"}).status == 412

    assert len(mine.list(prefix=p + "a/", delimiter="/").ok["folders"]) == 2
    cursor = other.list(prefix=p + "b/", delimiter="/", limit=1).ok["cursor"]
    for query in {"prefix": p}, {"prefix": p + "a"}, {"cursor": cursor}, {}:
        for holder in mine, writer:
            assert holder.list(delimiter="/", **query).error == FORBIDDEN
    quotas = mine.request("GET", "/v1/quotas").ok["quotas"]
    assert quotas == [{"prefix": p + "a/", "max_bytes": 5000, "used_bytes": 2 * (len(p) + 6)}]
    assert writer.request("GET", "/v1/quotas").ok["quotas"] == []

    def top(holder):
        return holder.request("GET", "/v1/top", limit=100).ok

    assert {"key": p + "b/x/k", "count": 1} in top(admin)["conflicts"]
    seen = top(mine)
    assert seen["conflicts"] == [{"key": p + "a/x/k", "count": 1}]
    assert all(row["key"].startswith(p + "a/") for row in seen["keys"] + seen["waits"])
    assert {row["name"] for row in seen["tokens"]} <= {"mine"}
    assert p not in json.dumps(top(writer)) and "secret-team" not in json.dumps(top(writer))


def test_a_rate_holds_in_every_interface(admin, p):
    holder = admin.issue(p, max_rate=5)
    lease, begun = grant(holder), post(holder, "/v1/transactions", {}).ok["id"]
    assert holder.batch([put(p + "k")] * 1000).ok  # That takes its next three minutes.
    for reply in (
        *(holder.get(p + "k"), holder.put(p + "k", "v"), holder.list(prefix=p, delimiter="/")),
        *(holder.run(put(p + "k")), holder.batch([put(p + "k")], {"KV-Joined": "true"})),
        post(holder, "/v1/transactions", {}),
        post(holder, f"/v1/transactions/{begun}", {"ops": [put(p + "k")]}),
        holder.request("PUT", f"/v1/sessions/{p[:-1]}%2Fs/k", b"v"),
        holder.request("GET", "/v1/watch", prefix=p),
    ):
        assert reply.error == LIMITED and "max_rate of 5 " in reply.json["error"]["message"]
        assert 180 < int(reply.headers["Retry-After"]) <= 200
    for _, code, text in etcd_errors(holder, "kv/range", form(key=p + "k")):
        assert code == 8 and "max_rate of 5 " in text
    assert post(holder, f"/v1/leases/{lease}/renew", {}).ok
    assert holder.request("DELETE", f"/v1/transactions/{begun}").ok["aborted"]
    assert holder.request("GET", "/v1/status").ok and admin.get(p + "k").status == 200
    assert next(it for it in admin.tokens() if it["id"] == holder.id)["max_rate"] == 5
    for wrong in 0, -1, "5", 1e300:
        assert post(admin, "/v1/tokens", {"name": "n", "max_rate": wrong}).status == 400


def test_a_request_past_the_rate_is_refused_before_its_body_is_decoded(admin, p):
    holder, as_json = admin.issue(p, max_rate=5), {"Content-Type": "application/json"}
    assert holder.batch([put(p + "k")] * 1000).ok
    for path in "/v1/txn", "/v1/batch", "/v1/transactions":
        assert holder.request("POST", path, b"not JSON").error == LIMITED
    for path in f"/v1/kv/{p}k", f"/v1/sessions/{p[:-1]}%2Fs/k":
        assert holder.request("PUT", path, b"not JSON", as_json).error == LIMITED
    assert holder.run({"op": "ack", "queue": p + "q", "receipt": "1-1"}).status != 429


def test_each_watch_on_one_of_etcds_streams_counts_toward_the_rate(admin, p):
    holder, requests = admin.issue(p, max_rate=0.01), SimpleQueue()
    create = pb.WatchRequest(create_request={"key": f"{p}k".encode()})
    with Grpc(holder.url, token=holder.token) as link:
        watch = link.channel.stream_stream(
            "/etcdserverpb.Watch/Watch",
            pb.WatchRequest.SerializeToString,
            pb.WatchResponse.FromString,
        )
        stream = watch(iter(requests.get, None), PATIENCE_S, [("token", holder.token)])
        requests.put(create)
        assert not next(stream).canceled
        requests.put(create)
        assert "max_rate of 0.01 " in next(stream).cancel_reason
        admin.put(p + "k", "v")
        assert len(next(stream).events) == 1  # The first watch goes on.
        requests.put(None)


def test_a_client_slows_down_to_its_rate_and_its_acks_do_not_wait(admin, p):
    with Client(admin.url, token=admin.token) as db:
        token = db.create_token("paced", read=p, write=p, max_rate=200)["token"]
        db.enqueue(p + "jobs", "job")

    async def work():
        async with AsyncClient(admin.url, token=token, timeout=5) as db:
            await db.batch([put(p + "k")] * 230)
            assert await db.add(p + "n") == 1  # It waits, and is applied once.
            async with aclosing(db.jobs(p + "jobs")) as jobs:
                job = await anext(jobs)
                await db.batch([put(p + "k")] * 5000)
                return await asyncio.gather(db.put(p + "k", 1), db.ack(job), return_exceptions=True)

    refused, acknowledged = asyncio.run(work())
    assert isinstance(refused, RateLimited) and refused.retry_after > 5 and acknowledged is None


def test_a_quota_holds_in_every_interface(admin, p):
    holder, big = admin.issue(p), "v" * 100
    with Client(admin.url, token=admin.token) as db:
        db.set_quota(p, 100)
        assert holder.put(p + "k", "v").ok
        assert holder.put(p + "k", big).error == admin.run(put(p + "k", big)).error == FULL
        results = holder.batch([put(p + "k", big), put(p + "l", "v")]).ok["results"]
        assert [it.get("error", {}).get("code") for it in results] == ["quota_exceeded", None]
        for _, code, text in etcd_errors(holder, "kv/put", form(key=p + "k", value=big)):
            assert code == 8 and f"{p!r} past its quota of 100 bytes" in text
        for write in (
            lambda: db.transact(lambda tx: tx.put(p + "k", tx.get(p + "k") + big)),
            lambda: db.enqueue(p + "jobs", big),
        ):
            with pytest.raises(QuotaExceeded):
                write()
        assert db.delete(prefix=p) == 2
        assert db.remove_quota(p) and not db.remove_quota(p) and holder.put(p + "k", big).ok
