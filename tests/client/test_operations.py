"""Every plain call, on both clients."""

from datetime import timedelta
from urllib.parse import quote
from uuid import uuid4

import pytest
from msgspec import Raw

import kvstore
from kvstore import AsyncClient, Client, ConditionFailed, InvalidRequest, NotANumber, TooLarge


def test_both_clients_offer_the_same_methods():
    def offered(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert offered(Client) == offered(AsyncClient)
    assert offered(kvstore.Transaction) == offered(kvstore.AsyncTransaction)


def test_values_come_back_as_they_went_in(db):
    scalars = ["", "12", 'é\n"\0', b"", b"text", b"\xff\0", 0, 1.0, 0.1, True, None, -(10**40) - 1]
    for value in [*scalars, [], {"a": [2**64 + 1, None, "x", 1e300]}]:
        db.put("k", value)
        assert repr(db.get("k", "missing")) == repr(value)


def test_the_largest_values_fit_however_badly_they_escape(db):
    for value in ("\0" * (4 << 20), b"a" * (4 << 20)):
        revision = db.put("a/../b", value)
        assert db.get("a/../b") == value
    with pytest.raises(ConditionFailed):
        db.put("a/../b", value, if_revision=revision - 1)
    with pytest.raises(TooLarge):
        db.put("k", value + b"!")
    with pytest.raises(TooLarge):
        db.txn(then=4 * [{"op": "put", "key": "k", "value": value}])


def test_a_value_that_would_come_back_changed_is_refused(db):
    for value in (float("nan"), [{"a": float("inf")}], {1, 2}, {"a": b"x"}, "\ud800", Raw(b"1,2")):
        with pytest.raises(InvalidRequest):
            db.put("k", value)
    assert db.count() == 0


def test_keys_mean_what_they_say(db):
    keys = ["/a", "100%25", "a b+c?d#e", "a/../b", "a//b", "é", b"\xff\xfe"]
    for key in keys:
        db.put(key, key)
    assert [(entry.key, entry.value) for entry in db.list()] == [(key, key) for key in keys]
    assert [entry.key for entry in db.list(b"\xff")] == [b"\xff\xfe"]


def test_entries_revisions_and_conditional_writes(db):
    assert (db.get("k"), db.get("k", 5), db.entry("k")) == (None, 5, None)
    first = db.put("k", "one", if_revision=0)
    second = db.put("k", {"n": 2}, if_revision=first)
    for stale in (0, first):
        with pytest.raises(ConditionFailed):
            db.put("k", "three", if_revision=stale)
        with pytest.raises(ConditionFailed):
            db.delete("k", if_revision=stale)
    entry = db.entry("k")
    assert (entry.value, entry.raw, entry.type) == ({"n": 2}, b'{"n":2}', "json")
    assert (entry.created, entry.revision, entry.version) == (first, second, 2)
    assert db.delete("k", if_revision=second) == 1
    assert db.get("k", revision=first) == "one"


def test_counters_and_journals(db):
    assert [db.add("n"), db.add("n", -5)] == [1, -4]
    keys = [db.append("log/", line) for line in ("a", "b")]
    assert [(e.key, e.value) for e in db.list("log/")] == [(keys[0], "a"), (keys[1], "b")]
    with pytest.raises(NotANumber):
        db.add(keys[0])


def test_deleting_everything_takes_saying_so(db):
    for key in ("a/1", "a/2", "b", "c", "d"):
        db.put(key, 1)
    for unbounded in ({}, {"prefix": ""}, {"start": "b"}, {"key": "b", "prefix": "a/"}):
        with pytest.raises(InvalidRequest):
            db.delete(**unbounded)
    assert [db.delete(prefix="a/"), db.delete(start="b", end="d"), db.delete("b")] == [2, 2, 0]
    assert db.delete(all=True) == 1


@pytest.mark.parametrize("reverse", [False, True])
def test_a_list_pages_itself_through_one_snapshot(db, reverse):
    keys = [f"k/{n:04}" for n in range(1100)]
    db.txn(then=[{"op": "put", "key": key, "value": 1} for key in [*keys, "k0"]])
    keys.sort(reverse=reverse)
    assert [e.key for e in db.list("k/", limit=1001, reverse=reverse)] == keys[:1001]
    assert db.count("k/") == 1100
    entries = db.list("k/", reverse=reverse, keys_only=True)
    first = next(entries)
    db.delete(prefix="k/")
    assert [entry.key for entry in (first, *entries)] == keys


def test_a_one_shot_transaction_takes_one_branch(db):
    enough = [{"key": "a", "at_least": 10}]
    pay = [{"op": "add", "key": "a", "by": -10}, {"op": "put", "key": b"\xff", "value": b"paid"}]
    db.put("a", 15)
    done = db.txn(if_=enough, then=pay)
    assert (done.ok, done.results) == (True, [{"value": 5}, {}])
    with pytest.raises(ConditionFailed) as refusal:
        db.txn(if_=enough, then=pay)
    assert refusal.value.failed == [0]
    other = db.txn(if_=enough, then=pay, else_=[{"op": "get", "key": b"\xff"}])
    assert (other.ok, other.failed, other.results[0]["entry"].value) == (False, [0], b"paid")


def test_in_a_batch_each_operation_has_its_own_fate(db):
    put, add = {"op": "put", "key": "k", "value": "x"}, {"op": "add", "key": "k", "by": 1}
    stored, refused, read = db.batch([put, add, {"op": "get", "key": "k"}])
    assert isinstance(refused, NotANumber)
    assert read["entry"].revision == stored["revision"]


def test_a_causal_read_carries_the_newest_token(db, proxied, proxy):
    older = db.put("k", 1) and db.token
    db.put("k", 2)
    proxied.observe(db.token)
    proxied.observe(older)
    assert proxied.get("k", consistency="causal") == 2
    assert proxy.seen[0].headers["KV-Token"] == db.token != older
    assert "consistency=causal" in proxy.seen[0].path


def test_a_token_of_another_cluster_is_reported_once(db):
    db.observe("abc.7")
    with pytest.raises(kvstore.ForeignToken):
        db.get("k", consistency="causal")
    assert db.get("k", consistency="causal") is None


def test_get_many_takes_more_keys_than_one_request_does(db):
    first = db.put("a", 1)
    assert db.get_many([]) == []
    db.put("a", 2)
    assert db.get_many(["a", *["none"] * 2500, "a"], 0) == [2, *[0] * 2500, 2]
    assert db.get_many(["a"], revision=first) == [1]
    with pytest.raises(InvalidRequest):
        db.get_many("a")


@pytest.mark.parametrize("reverse", [False, True])
def test_pages_cover_a_prefix_once_and_never_leave_it(db, reverse):
    keys = sorted([b"p/1", b"p/2 &", b"p/3", b"p/\xff"], reverse=reverse)
    db.txn(then=[{"op": "put", "key": key, "value": key} for key in [*keys, b"p", b"q/1", b"q/2"]])
    first = db.page("p/", limit=2, reverse=reverse)
    assert quote(first.next) == first.next
    db.delete(keys[1])
    last = db.page("p/", after=first.next, limit=2, reverse=reverse)
    assert ([entry.value for entry in first.entries + last.entries], last.next) == (keys, None)
    for bad in ({"after": db.page("q/", limit=1).next}, {"after": "p/1"}, {"limit": 0}):
        with pytest.raises(InvalidRequest):
            db.page("p/", reverse=reverse, **bad)


def test_a_write_with_an_idempotency_key_happens_once_from_any_client(db, url):
    name = uuid4().hex
    with Client(url) as other:
        for number, write in enumerate(
            [
                lambda db, **key: db.put("big", b"x" * (2 << 20), **key),
                lambda db, **key: db.put("k", 1, if_revision=0, **key),
                lambda db, **key: db.touch("k", 60, **key),
                lambda db, **key: db.add("k", **key),
                lambda db, **key: db.append("log/", 1, **key),
                lambda db, **key: db.txn(then=[{"op": "add", "key": "k", "by": 1}], **key),
                lambda db, **key: db.batch([{"op": "add", "key": "k", "by": 1}], **key),
                lambda db, **key: db.delete("k", **key),
            ]
        ):
            key = f"{name} {number}"
            assert write(db, idempotency_key=key) == write(other, idempotency_key=key)
    with pytest.raises(kvstore.IdempotencyMismatch):
        db.add("other", idempotency_key=key)
    for bad in ("", "a\r\nb: c", "é", " a", "a" * 256, 5):
        with pytest.raises(InvalidRequest, match="idempotency_key"):
            db.add("other", idempotency_key=bad)


def test_touch_changes_only_when_a_key_expires(db):
    db.put("k", Raw(b"[1.50]"), ttl=timedelta(minutes=1))
    first = db.entry("k")
    db.touch("k", timedelta(hours=1))
    assert db.entry("k").expires >= first.expires + 3540
    with db.transaction() as tx:
        assert tx.get("k") == [1.5]
        tx.touch("k", None)
        assert tx.entry("k").expires is None
    assert (db.entry("k").raw, db.entry("k").expires) == (first.raw, None)
    with pytest.raises(kvstore.KeyNotFound):
        db.touch("missing", 5)
    with pytest.raises(kvstore.KeyNotFound), db.transaction() as tx:
        tx.put("other", tx.get("k"))
        tx.touch("missing", 5)
    for forgotten in ({}, {"ttl": float("inf")}):
        with pytest.raises(InvalidRequest, match="ttl"):
            db.txn(then=[{"op": "touch", "key": "k", **forgotten}])
    assert db.count() == 1


def test_a_duration_may_be_a_timedelta(connect, url):
    minute = timedelta(minutes=1)
    db = connect(url, timeout=minute)
    with db.lock(("job", 1), minute, wait=minute) as held:
        assert (held.lease.ttl, held.lost.wait(timedelta(0))) == (60, False)
        db.txn(then=[{"op": "put", "key": "a", "value": 1, "ttl": minute}], fence=held)
    db.transact(lambda tx: tx.put("b", tx.get("a"), ttl=minute), deadline=minute, timeout=minute)
    assert all(entry.expires for entry in db.list())


def test_the_urls_default_to_the_environment(connect, url, monkeypatch):
    monkeypatch.setenv("KVSTORE_URL", url)
    assert connect().count() == 0
    monkeypatch.delenv("KVSTORE_URL")
    with pytest.raises(ValueError, match="KVSTORE_URL"):
        connect()


def test_children_gives_one_level_in_order_across_pages(db, monkeypatch):
    monkeypatch.setattr("kvstore.client.core.folders.PAGE_ENTRIES_DEFAULT", 2)
    for key in "p/a", "p/b/1", "p/b/2/x", "p/c", b"p/\xff/1", "q":
        db.put(key, "v")
    a, b, c, last = found = list(db.children("p/"))
    assert (a.key, a.value, c.key) == ("p/a", "v", "p/c")
    assert (b, last) == (kvstore.Folder("p/b/", 2, 14), kvstore.Folder(b"p/\xff/", 1, 6))
    assert list(db.children(("p",), reverse=True, limit=3)) == found[:0:-1]
    assert list(db.children("p/", min_bytes=5, limit=None)) == [b, last]
    assert list(db.children(delimiter="b"))[1] == kvstore.Folder("p/b", 2, 14)
