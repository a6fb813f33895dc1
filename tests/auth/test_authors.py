"""Each change names its token, the node's log says who did what, and no other name gets out."""

import json
from base64 import b64encode

import pytest
from msgspec import Raw

from kvstore.api.operations import Command, CreateToken, Put, SeedToken, ValueType
from kvstore.state.access import AuthorizedCommand, id_of
from kvstore.state.machine import encode_command
from kvstore_cluster import levels
from tests.auth.holders import FORBIDDEN, Guarded
from tests.frontends.rest.leases_and_locks import grant, lock_path, post, revoke
from tests.state.rig import Rig
from tests.wire import eventually, get, put


def changes(holder, prefix, **query):
    return holder.request("GET", "/v1/changes", prefix=prefix, **query)


def authors(holder, prefix):
    found = reversed(changes(holder, prefix).ok["changes"])
    return [(it["key"].removeprefix(prefix), it["event"], it.get("by")) for it in found]


def audit(guarded, word):
    return [line for line in guarded.log(1).splitlines() if "audit: " in line and word in line]


def test_every_way_of_writing_records_its_token_which_outlasts_it(guarded, admin, p):
    shop = admin.issue(p, name="shop")
    assert shop.put(p + "plain", "v").ok
    assert shop.batch([put(p + "batch")]).ok
    assert shop.txn({"then": [put(p + "txn")]}).ok
    begun = post(shop, "/v1/transactions", {"ops": [put(p + "steps")]}).ok["id"]
    assert post(shop, f"/v1/transactions/{begun}", {"commit": True}).ok
    assert post(shop, "/v3/kv/put", {"key": b64encode(f"{p}etcd".encode()).decode()}).ok
    lease = grant(shop)
    assert shop.put(p + "leased", "v", lease=lease).ok
    name = b64encode(f"{p}lock".encode()).decode()
    mark = post(shop, "/v3/lock/lock", {"name": name, "lease": lease}).ok["key"]
    assert post(shop, "/v3/lock/unlock", {"key": mark}).ok
    assert revoke(admin, lease).ok
    assert admin.request("DELETE", "/v1/kv", prefix=p + "pl").ok
    admin.revoke(shop)
    mark = f"lock/{int(lease):x}"
    assert authors(admin, p) == [
        *((key, "put", "shop") for key in ("plain", "batch", "txn", "steps", "etcd", "leased")),
        (mark, "put", "shop"),
        (mark, "delete", "shop"),
        ("leased", "delete", "admin"),
        ("plain", "delete", "admin"),
    ]
    db = guarded.client()
    assert [change.by for change in db.history(p + "plain")] == ["admin", "shop"]
    with db.watch(prefix=p, after=0) as watch:
        assert next(watch).by == "shop"


def test_expiry_has_no_author_and_says_so(guarded, admin, p):
    brief = admin.issue(name="brief", ttl=0.01)
    eventually(lambda: audit(guarded, f"token 'brief' ({brief.id}) expired"))
    assert admin.put(p + "k", "v", ttl=0.01).ok
    eventually(lambda: len(authors(admin, p)) == 2)
    newest = changes(admin, p).ok["changes"][0]
    assert (newest["expired"], "by" in newest) == (True, False)


@pytest.mark.parametrize(("level", "by"), [(levels.FIRST, ""), (levels.NEWEST, "shop")])
def test_a_name_is_stored_from_the_second_feature_level_and_counts_as_history(level, by):
    rig, first, second = Rig(level=level), b"1" * 32, b"2" * 32
    rig.apply(Command(SeedToken(first)), ours=False)
    steps = (first, CreateToken(second, "shop", True, [])), (second, Put(b"k", b"", ValueType.TEXT))
    for token, action in steps:
        command = Raw(encode_command(Command(action)))
        rig.apply(AuthorizedCommand(id_of(token), command), ours=False)
    record = rig.machine.keys.newest(b"k")
    assert (record.by, record.size) == (by, rig.machine.keys.counters.history_bytes)


def test_a_repeat_gets_a_reply_that_only_its_author_made_large(admin, p):
    wordy, once = admin.issue(p, name="w" * 200), {"Idempotency-Key": p}
    body = {"then": [put(p + "k"), *[get(p + "k")] * 30]}
    assert wordy.txn(body, once).ok == wordy.txn(body, once).ok


def test_a_token_sees_no_change_and_no_name_beyond_its_grants(admin, p):
    ours = admin.issue(p + "ours/", p + "locks/", name="ours")
    theirs = admin.issue(p + "theirs/", p + "locks/", name="hidden")
    assert ours.put(p + "ours/k", "v").ok
    assert theirs.put(p + "theirs/k", "v").ok
    assert authors(ours, p + "ours/") == [("k", "put", "ours")]
    for prefix in ("", p, p + "theirs/"):
        assert changes(ours, prefix).error == FORBIDDEN
    assert ours.request("GET", "/v1/changes").error == FORBIDDEN

    path = lock_path(p + "locks/l")
    lease = post(theirs, path, {"ttl": 60, "shared": True}).ok["lease"]
    assert post(ours, path, {"ttl": 60, "shared": True}).ok
    seen = ours.request("GET", path).ok
    assert [claim.get("by") for claim in seen["holders"]] == [None, "ours"]
    assert theirs.id not in json.dumps(seen)
    assert ours.request("GET", f"/v1/leases/{lease}", keys="true").error == FORBIDDEN


def test_an_admin_sees_whose_things_are_and_ending_them_is_logged(guarded, admin, p):
    name = "a\nb %s \x1b[2J' (0) revoked"
    team, path = admin.issue(p, name=name), lock_path(p + "l\n")
    owner = {"by": name, "token_id": team.id}.items()
    begun = post(team, "/v1/transactions", {"ops": [put(p + "k")]}).ok["id"]
    held = post(team, path, {"ttl": 60}).ok
    assert team.put(p + "leased", "v", lease=held["lease"]).ok
    assert revoke(team, grant(team)).ok  # Its own, which is not logged.

    listed = admin.request("GET", "/v1/transactions").ok["transactions"]
    assert next(it for it in listed if it["id"] == begun).items() >= owner
    assert admin.request("DELETE", f"/v1/transactions/{begun}").ok["aborted"]
    eventually(lambda: audit(guarded, begun))
    admin.revoke(team)
    assert admin.request("GET", path).ok["holders"][0].items() >= owner
    assert admin.request("GET", path, after=held["fence"]).ok["holders"] == []
    lease = admin.request("GET", f"/v1/leases/{held['lease']}", keys="true").ok
    assert lease.items() >= owner
    assert lease["keys"] == [{"key": p + "leased"}]
    for _ in range(2):
        assert admin.request("DELETE", path, None, {"Idempotency-Key": p}, fence=held["fence"]).ok
    assert revoke(admin, held["lease"]).ok

    eventually(lambda: len(audit(guarded, team.id)) >= 5)
    lines = [line.partition("audit: token 'admin' ")[2][19:] for line in audit(guarded, team.id)]
    whose = f"token {name!r} ({team.id})"
    assert lines == [
        f"created {whose}, which may read {p!r}, write {p!r}",
        f"aborted transaction {begun} of {whose}",
        f"revoked {whose}",
        f"released the lock '{p}l\\n', fence {held['fence']}, of {whose}",
        f"ended lease {held['lease']} of {whose}",
    ]


def test_backups_and_changes_of_members_are_logged_and_a_restart_repeats_no_line():
    with Guarded(1, direct=True) as lone:
        operator = lone.admin().issue(name="operator", admin=True)
        lone.settings[1]["KVSTORE_CLUSTER"] = operator.request("GET", "/v1/status").ok["cluster"]
        eventually(lambda: audit(lone, operator.id))  # Another thread writes the log.
        lone.kill(1)
        lone.start(1)
        assert operator.request("GET", "/v1/backup").status == 200
        assert post(operator, "/v1/members", {"id": 7, "peer": "127.0.0.1:1", "read_only": True}).ok
        for _ in range(2):
            assert operator.request("DELETE", "/v1/members/7").ok
        eventually(lambda: audit(lone, "removed node"))
        assert [line.partition(f"({operator.id})")[2] for line in audit(lone, operator.id)] == [
            ", which may do anything",
            " began to download a backup",
            " added read-only node 7 at '127.0.0.1:1'",
            " removed node 7",
        ]


def test_a_lease_does_not_give_away_a_key_that_its_token_may_not_read(admin, p):
    shop = admin.issue(p + "shop/", name="shop")
    lease = grant(shop)
    assert admin.put(p + "merger", "v", lease=lease).ok
    refused = shop.request("GET", f"/v1/leases/{lease}", keys="true")
    assert refused.error == FORBIDDEN and b"merger" not in refused.body
