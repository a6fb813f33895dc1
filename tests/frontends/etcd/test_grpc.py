"""What only the gRPC codec does: its errors, its limits, its tokens and its calls of upkeep."""

import asyncio
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from kvstore.api.limits import MIB
from kvstore.frontends.etcd.messages import pb
from tests.auth.holders import Guarded
from tests.frontends.etcd.grpc_wire import Grpc
from tests.frontends.etcd.wire import V3, b64, form, under
from tests.net.http2_rig import Client
from tests.net.http2_wire import message

KV = "/etcdserverpb.KV/"
TOO_MANY = 3, "etcdserver: too many operations in txn request"


def update(key, revision, value):
    """As Kubernetes writes."""
    return {
        "compare": [form(key=key, target="MOD", mod_revision=revision)],
        "success": [{"request_put": form(key=key, value=value)}],
        "failure": [{"request_range": form(key=key)}],
    }


def test_an_update_needs_the_key_s_revision_and_else_reads_it(rpc, v1, p):
    assert "succeeded" not in rpc.ok("kv/txn", update(p, 1, "no key has revision 1"))
    created = rpc.ok("kv/txn", update(p, 0, "first"))["header"]["revision"]
    [response] = rpc.ok("kv/txn", update(p, 0, "second"))["responses"]
    assert response["response_range"]["kvs"] == [rpc.get(p, limit=1)]
    assert rpc.ok("kv/txn", update(p, created, "third"))["succeeded"]
    assert v1.get(p).body == b"third"


def test_a_request_has_the_bytes_that_etcd_s_own_messages_give(rpc, p):
    """These are written by hand from the field numbers, so they do not rest on our table."""
    key = b"\x0a%c%s" % (len(p), p.encode())
    rpc.raw(KV + "Put", key + b"\x12\x05value")
    assert rpc.raw(KV + "Range", key).endswith(b"\x20\x01\x2a\x05value\x20\x01")


def nested(depth, inner):
    for _ in range(depth):
        inner = pb.TxnRequest(success=[{"request_txn": inner}])
    return inner.SerializeToString()


LARGE_PUT = pb.TxnRequest(success=[{"request_put": {"key": b"k", "value": bytes(200_000)}}])


@pytest.mark.parametrize(
    ("call", "data", "error"),
    [
        ("Put", b"\x0a\x05k", (13, "it is not a PutRequest")),
        ("Txn", b"\xff" * MIB, (13, "it is not a TxnRequest")),
        ("Put", b"", (3, "etcdserver: key is not provided")),
        ("Put", pb.PutRequest(key=b"k", value=bytes(4 * MIB + 1)), (3, "request is too large")),
        ("Range", pb.RangeRequest(key=b"k", sort_target=9), (3, "sort_target from 0 to 4")),
        ("Txn", pb.TxnRequest(compare=[{"key": b"k", "result": 4}]), (3, "result from 0 to 3")),
        ("Txn", b"\x12\x00" * 10_001, TOO_MANY),
        ("Txn", b"\x12\x00" * (2 * MIB), TOO_MANY),
        ("Txn", nested(16, pb.TxnRequest()), (3, "nest at most 16 deep")),
        ("Txn", nested(16, LARGE_PUT), (3, "nest at most 16 deep")),
        ("RangeStream", b"", (12, "unknown method")),
    ],
    ids=lambda value: value[1] if type(value) is tuple else "",
)
def test_bad_input_names_its_cause(rpc, call, data, error):
    code, text = rpc.raw(KV + call, data if type(data) is bytes else data.SerializeToString())
    assert code == error[0] and error[1] in text


def test_the_largest_transactions_are_taken(rpc, p):
    assert pb.TxnResponse.FromString(rpc.raw(KV + "Txn", nested(15, LARGE_PUT))).succeeded
    keys = [b"%s%010d" % (p.encode(), n) for n in range(10_000)]
    request = pb.TxnRequest(
        compare=[{"key": key, "target": "MOD", "mod_revision": 0} for key in keys],
        success=[{"request_put": {"key": key, "value": b"v"}} for key in keys],
    )
    response = pb.TxnResponse.FromString(rpc.raw(KV + "Txn", request.SerializeToString()))
    assert response.succeeded and len(response.responses) == len(keys)


def test_the_node_describes_itself(rpc):
    status = rpc.ok("maintenance/status", {})
    [member] = rpc.ok("cluster/member/list", {"linearizable": True})["members"]
    assert status["version"] == "3.5.30" and status["leader"] == member["ID"]
    for path in "maintenance/alarm", "maintenance/defragment", "auth/status":
        assert rpc.ok(path, {}).keys() == {"header"}
    assert rpc.ok("/grpc.health.v1.Health/Check", {}) == {"status": "SERVING"}
    assert rpc.error("/grpc.health.v1.Health/Check", {"service": "other"})[1] == 5
    health = rpc.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", **rpc.settings)
    assert next(health) == b"\x08\x01" and health.cancel()


def test_an_unserved_call_names_our_own_command(rpc):
    for call, command in [
        ("Cluster/MemberAdd", "kvstore member"),
        ("Auth/UserAdd", "kvstore token"),
        ("Auth/AuthEnable", "--admin-token-hash"),
        ("Maintenance/Snapshot", "kvstore backup"),
        ("Maintenance/HashKV", "kvstore status"),
    ]:
        code, text = rpc.raw(f"/etcdserverpb.{call}", b"")
        assert code == 12 and call in text and command in text


def test_leases_are_renewed_in_order_on_one_stream(rpc, p):
    ids = [rpc.grant(ID=-7), "12345", *(rpc.grant() for _ in range(5))] * 30
    rpc.put(p, lease=-7)
    assert rpc.get(p)["lease"] == "-7" and {"ID": "-7"} in rpc.ok("lease/leases", {})["leases"]
    with rpc.open("lease/keepalive", {"ID": ids[0]}) as stream:
        stream.send(*({"ID": lease} for lease in ids[1:]))
        renewed = [(result["ID"], result.get("TTL")) for result in (stream.result() for _ in ids)]
        stream.stop_sending()
        assert stream.message() is None
    assert renewed == [(lease, None if lease == "12345" else "600") for lease in ids]


def test_leases_are_listed_in_order_of_expiry(rpc):
    ids = [rpc.ok("lease/grant", {"ID": 900 - n, "TTL": 100 * n})["ID"] for n in range(1, 5)]
    assert [it["ID"] for it in rpc.ok("lease/leases", {})["leases"] if it["ID"] in ids] == ids


def test_a_renewal_has_a_revision_at_which_its_lease_was_alive(node, p):
    async def renew_and_revoke(lease):
        link = Client(*await asyncio.open_connection(*urlsplit(node).netloc.split(":")))
        streams = [link.open(b"/etcdserverpb.Lease/Lease" + it) for it in (b"KeepAlive", b"Revoke")]
        for stream in streams:  # In one write, so that both are applied together.
            link.engine.send_data(stream, message(lease.SerializeToString()), end_stream=True)
        await link.until(lambda: len(link.closed) == 2)
        link.writer.close()
        return [pb.LeaseResponse.FromString(bytes(link.data[it][5:])) for it in streams]

    (v3 := V3(node)).put(p, lease=(lease := v3.grant()))
    renewed, revoked = asyncio.run(renew_and_revoke(pb.Lease(ID=int(lease))))
    assert not renewed.TTL or renewed.header.revision < revoked.header.revision


def test_a_stream_that_needs_no_token_takes_only_small_requests(rpc):
    with rpc.open("/grpc.health.v1.Health/Watch", {"service": "x" * 10_000}) as stream:
        assert stream.error() == (3, "etcdserver: request is too large")


def test_a_token_is_held_to_its_grants_until_it_ends():
    with Guarded(1, direct=True) as cluster:
        holder, url = cluster.admin().issue("mine/"), cluster.url(1)
        with Grpc(url) as stranger, Grpc(url, token="wrong") as impostor:
            assert stranger.error("kv/range", form(key="mine/a"))[1:] == (3, "user name is empty")
            assert impostor.error("maintenance/status", {})[1:] == (16, "invalid auth token")
            assert "peerURLs" not in stranger.ok("cluster/member/list", {})["members"][0]
            login = stranger.ok("auth/authenticate", {"name": "any", "password": holder.token})
        with (
            Grpc(url, token=login["token"]) as rpc,
            rpc.watch(under("m"), under("mine/")) as stream,
        ):
            for path in "kv/put", "kv/compaction", "lease/leases":
                assert rpc.error(path, form(key="other", revision=1))[1:] == (
                    7,
                    "permission denied",
                )
            assert stream.result()["cancel_reason"].endswith("etcdserver: permission denied")
            assert "canceled" not in stream.result()
            rpc.put("mine/a")
            assert stream.events(1)[0]["kv"]["key"] == b64("mine/a")
            cluster.admin().revoke(holder)
            assert stream.error() == (16, "etcdserver: invalid auth token")


def test_a_node_loads_protobuf_only_when_called_and_then_into_a_pool_of_its_own():
    program = """
import sys, kvstore.server.serve
assert "google.protobuf" not in sys.modules
from google.protobuf import descriptor_pool
from kvstore.frontends.etcd.messages import pb
assert pb.PutRequest.DESCRIPTOR.file.pool is not descriptor_pool.Default()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
