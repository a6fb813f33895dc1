"""Sessions: conflicts, tokens, lost replies and lost nodes."""

import json
import time
from contextlib import closing
from uuid import uuid4

import pytest

from kvstore import (
    BehindToken,
    Client,
    ForeignToken,
    InvalidRequest,
    OutcomeUnknown,
    UnseenVersions,
    latest,
)
from kvstore.client.core.session_token import SessionToken
from tests.client.harness import (
    Proxy,
    dead_url,
    deliver,
    eventually,
    lose_reply,
    lose_request,
    refuse,
)


@pytest.fixture
def name():
    return f"../{uuid4()} ?%"


def union(carts):
    return sorted({item for cart in carts for item in cart})


def values(session, key):
    return sorted(version.value for version in session.versions(key))


def test_values_come_back_as_they_went_in(db, name):
    session = db.session(name)
    stored = {"..": "7", "a/b?": 10**30, "c": {"d": [None]}, "e": "", b"\xff": b"abc"}
    assert [session.put(key, value) for key, value in stored.items()] == [1] * 5
    assert {key: session.get(key) for key in stored} == stored
    assert {version.key: version.value for version in session.list()} == stored
    session.put("c", 1, ttl=3600)
    assert [version.key for version in session.list() if version.expires] == ["c"]
    session.delete("c")
    assert (session.get("c", "gone"), session.get("..")) == ("gone", "7")
    session.clear()
    assert list(session.list()) == []


def test_a_list_goes_on_past_a_full_page(db, name):
    session = db.session(name)
    for key in "abcd":
        session.put(key, "x" * (3 << 20))
    assert [version.key for version in session.list()] == list("abcd")
    session.clear()


def test_a_write_replaces_only_what_was_read(db, name):
    phone, laptop = db.session(name), db.session(name, merge=union)
    phone.get("cart")
    laptop.put("cart", ["book"])
    phone.put("cart", ["pen"])
    assert [version.conflicts for version in phone.list()] == [1]
    assert laptop.get("cart") == phone.get("cart", merge=union) == ["book", "pen"]
    assert phone.get("cart") == phone.versions("cart")[0].value
    assert laptop.update("cart", lambda cart: [*cart, "ink"]) == ["book", "pen", "ink"]
    phone.delete("cart")
    assert values(phone, "cart") == [["book", "pen", "ink"]]


def test_a_session_never_conflicts_with_itself(db, name):
    session = db.session(name)
    session.get("n")
    session.update("n", lambda n: n + 1, default=0)
    session.put("n", 2)
    assert values(session, "n") == [2]
    session.put("n", 3)
    session.put("n", 4)
    assert values(session, "n") == [4]


def test_an_update_that_is_resent_counts_once(proxied, proxy, name):
    session = proxied.session(name, merge=sum)
    proxy.script = [deliver, lose_reply]
    session.update("n", lambda n: n + 1, default=0)
    assert (values(session, "n"), session.get("n")) == ([1], 1)


def test_a_copy_that_arrives_after_a_delete_stays_deleted(proxied, proxy, name):
    session, held = proxied.session(name), []
    proxy.script = [deliver, held.append]
    session.put("user", "ann")
    session.delete("user")
    assert held[0]()[0] == 200
    assert values(session, "user") == []


@pytest.mark.parametrize("error_s", [-86_400, 86_400])
def test_a_write_is_resent_from_a_machine_whose_clock_is_wrong(
    proxied, proxy, name, monkeypatch, error_s
):
    monkeypatch.setattr("kvstore.client.core.write_ids.time", lambda: time.time() + error_s)
    proxy.script = [deliver, lose_reply]
    (session := proxied.session(name)).put("k", 1)
    assert values(session, "k") == [1]

    monkeypatch.undo()  # The clock jumps between the read and the write.
    session.put("k", 2)
    assert values(session, "k") == [2]


def ids_sent(proxy):
    return [seen.headers.get("KV-Write-Id") for seen in proxy.seen if seen.method == "PUT"]


def test_a_write_goes_without_its_id_until_the_cluster_is_upgraded(proxied, proxy, name):
    def read_at_level_1(forward):
        status, headers, body = forward()
        del headers["KV-Time"]
        return status, headers, body

    proxy.script = [read_at_level_1, lose_request, refuse(503, "needs_upgrade")]
    proxied.session(name).put("k", 1)
    assert [bool(id) for id in ids_sent(proxy)] == [True, True, False]


@pytest.mark.parametrize("refusal", [refuse(503, "needs_upgrade"), refuse(400, "mistimed_write")])
def test_a_write_in_doubt_keeps_its_id_past_a_node_that_is_behind(proxied, proxy, name, refusal):
    proxy.script = [deliver, lose_reply, refusal]
    (session := proxied.session(name)).put("k", 1)
    assert len(set(ids_sent(proxy))) == 1 and values(session, "k") == [1]


@pytest.fixture
def split(db, name):
    """A session whose cart has two concurrent versions."""
    phone, laptop = db.session(name), db.session(name)
    phone.get("cart")
    laptop.put("cart", ["book"])
    phone.put("cart", ["pen"])
    return db.session(name)


def test_an_update_with_no_merge_discards_nothing(split):
    with pytest.raises(UnseenVersions, match="'cart' has concurrent versions"):
        split.update("cart", lambda cart: pytest.fail("it was shown only one"))
    assert values(split, "cart") == [["book"], ["pen"]]
    assert split.update("cart", lambda cart: [*cart, "ink"], merge=latest) == ["pen", "ink"]
    assert values(split, "cart") == [["pen", "ink"]]


@pytest.mark.parametrize("read", [lambda it: it.get("cart"), lambda it: list(it.list())])
def test_no_write_discards_what_the_read_before_it_hid(split, read):
    read(split)
    for write in lambda: split.put("cart", ["pen", "ink"]), lambda: split.delete("cart"):
        with pytest.raises(UnseenVersions):
            write()
    assert values(split, "cart") == [["book"], ["pen"]]
    read(split)  # It has been shown both by now.
    split.put("cart", ["ink"])
    assert values(split, "cart") == [["ink"]]


def test_a_write_after_a_list_replaces_only_what_was_listed(db, name):
    phone, laptop = db.session(name), db.session(name)
    for value in "first", "listed":
        laptop.put("k", value)
        list(phone.list())
    phone.put("k", "replaced")
    assert values(laptop, "k") == ["replaced"]
    list(phone.list())
    laptop.put("k", "unlisted")
    phone.delete("k")
    assert values(phone, "k") == ["unlisted"]


def test_a_read_that_was_forgotten_does_not_make_a_write_blind(split, monkeypatch):
    monkeypatch.setattr("kvstore.client.core.session_reads._READS_MAX", 1)
    split.get("cart")
    split.get("other")
    with pytest.raises(UnseenVersions, match="too many keys"):
        split.put("cart", ["pen", "ink"])
    assert values(split, "cart") == [["book"], ["pen"]]


@pytest.mark.parametrize(
    "write", [lambda it: it.put("k", "old"), lambda it: it.delete("k"), lambda it: it.clear()]
)
def test_a_resend_spares_a_write_made_meanwhile(proxied, proxy, url, name, write):
    def lose_reply_while_another_writes(forward):
        forward()
        other.put("k", "new")

    with Client(url) as db:
        other = db.session(name)
        proxy.script = [deliver, lose_reply_while_another_writes]
        write(proxied.session(name))
        assert "new" in values(other, "k")


@pytest.mark.parametrize("doubt", [lose_reply, refuse(504, "outcome_unknown")])
def test_no_refusal_settles_a_write_that_is_in_doubt(proxied, proxy, name, doubt):
    proxy.script = [deliver, doubt, refuse(413, "too_large")]
    with pytest.raises(OutcomeUnknown):
        proxied.session(name).put("k", 1)


def test_a_token_is_resumed_and_never_answered_with_older_data(connect, url, name):
    (first := connect(url).session(name)).put("k", 1)
    assert connect(url).session(name, token=first.token).get("k") == 1
    with dead_url() as dead:
        db = connect([url, dead], discover=False, timeout=0.3)
        with pytest.raises(BehindToken):
            db.session(name, token=first.token + "000").get("k")


def test_a_bad_cookie_harms_only_its_own_session(db, name):
    db.put("k", 1)
    before = db.token
    with pytest.raises(InvalidRequest):
        db.session(name, token="a.1\r\nHost: x")
    foreign = db.session(name, token="a.0.1-1")
    with pytest.raises(ForeignToken):
        foreign.get("k")
    assert foreign.get("k", "afresh") == "afresh"
    db.session(name, token=before + "000").get("k")
    assert db.token == before


def test_a_client_observes_the_revision_in_a_sessions_token(db):
    db.observe("a.7.1f-3.2e-4")
    assert db.token == "a.7"


def test_replies_in_any_order_add_up():
    token = SessionToken("a.7.1-5")
    token.observe("a.7.1-9.2-1")
    token.observe("a.7.1-6.3-2")
    assert token.text == "a.7.1-9.2-1.3-2"


def test_a_node_that_is_behind_is_left_though_it_is_the_primary(connect, url, name):
    def pose(proxy, id, fate):
        members = [{"id": 1, "url": primary.url}]
        status = json.dumps({"id": id, "primary": 1, "cluster": "a", "members": members}).encode()
        proxy.then = lambda forward: (
            (200, {}, status) if proxy.seen[-1].path == "/v1/status" else fate(forward)
        )

    with closing(Proxy(url)) as primary, closing(Proxy(url)) as replica, dead_url() as dead:
        pose(primary, 1, refuse(503, "behind_token"))
        pose(replica, 2, deliver)
        assert connect([primary.url, dead, replica.url]).session(name).put("k", 1) == 1


def test_a_session_follows_its_writes_and_outlives_the_majority(launch):
    cluster = launch(3)
    db = cluster.client(timeout=60)
    cluster.partition(1, 2, 3)
    with Client(cluster.url(3), discover=False, timeout=60) as lone:
        (first := lone.session("s")).put("cart", ["book"])
    cluster.kill(2)
    session = db.session("s", token=first.token)
    assert session.get("cart") == ["book"]  # Node 1 is asked first, and lacks it.

    cluster.heal()
    with Client(cluster.url(1), discover=False) as other:
        eventually(lambda: other.session("s").get("cart"))
    cluster.kill(3)
    assert session.update("cart", lambda cart: [*cart, "pen"]) == ["book", "pen"]
    assert values(session, "cart") == [["book", "pen"]]
