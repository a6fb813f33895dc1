"""The recipes keep their promises when callers race, stall or die."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace
from urllib.request import Request, urlopen

import pytest

from kvstore import Client, ConditionFailed, LockLost
from tests.client.harness import PATIENCE_S, eventually
from tests.manual import pages

PAGE = pages.read("docs/guides/recipes.md")


def recipe(title):
    exec("".join(PAGE.code(title, "python")), names := {})
    return SimpleNamespace(**names)


def race(function, arguments):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(function, arguments))


@pytest.fixture
def db(url):
    with Client(url) as db:
        yield db


def test_a_ledger_is_never_overdrawn_and_matches_its_journal(db):
    ledger = recipe("A ledger with a journal")

    def pay(target):
        with suppress(ConditionFailed):
            ledger.transfer(db, "ann", target, 30)
            return target

    db.put("balance/ann", 100)
    paid = set(race(pay, "abcdefgh")) - {None}
    assert [entry.value for entry in db.list("balance/") if entry.key != "balance/ann"] == [30] * 3
    assert {entry.value[1] for entry in db.list("journal/")} == paid
    assert db.get("balance/ann") == 10


def test_an_instance_is_listed_until_it_dies(db, url):
    discovery = recipe("Service discovery")
    with discovery.registered(db, "web", "a:80"), discovery.instances(db, "web") as web:
        doomed = Client(url)
        with (
            pytest.raises(LockLost) as raised,
            discovery.registered(doomed, "web", "b:80", ttl=1.5),
        ):
            eventually(lambda: sorted(web.values()) == ["a:80", "b:80"])
            doomed.close()
            eventually(lambda: list(web.values()) == ["a:80"])
        doomed.close()
    assert raised.value.__cause__ is None


def test_a_flag_is_rolled_out_and_back(db):
    features = recipe("Feature flags with rollback")

    def users():
        return sum(features.is_enabled(flags, "search", user) for user in range(1000))

    db.put("flags/search", 10)
    with db.mirror("flags/") as flags:
        few = users()
        assert 50 < few < 150
        db.put("flags/search", 100)
        eventually(lambda: users() == 1000)
        features.roll_back(db, "search")
        eventually(lambda: users() == few)


def test_a_deposed_leader_writes_nothing(db, url):
    election, leading, replaced = recipe("Leader election with fencing"), [], threading.Event()

    def stall_then_write(held):
        leading.append(held)
        replaced.wait(PATIENCE_S)
        db.put("report", "old", fence=held)

    def write(held):
        db.put("report", db.get("leader"), fence=held)

    with ThreadPoolExecutor() as pool:
        old = pool.submit(election.lead, db, "old", stall_then_write)
        eventually(lambda: leading)
        new = pool.submit(election.lead, db, "new", write)
        assert (db.get("leader"), db.get("report")) == ("old", None)
        urlopen(Request(f"{url}/v1/leases/{leading[0].lease.id}", method="DELETE")).close()
        new.result(PATIENCE_S)
        replaced.set()
        old.result(PATIENCE_S)
    assert (db.get("leader"), db.get("report")) == (None, "new")


def test_a_rate_limit_holds_until_its_window_ends(db):
    limiter = recipe("A rate limiter")
    assert sum(race(lambda _: limiter.allow(db, "ann", 5, window=600), range(12))) == 5
    assert limiter.allow(db, "bob", 1, window=0.1)
    eventually(lambda: limiter.allow(db, "bob", 1, window=0.1))


def test_stock_is_never_oversold_and_comes_back(db):
    shop = recipe("Stock reservations that expire")
    db.put("stock/hat", 3)
    assert shop.reserve(db, "hat", "idle", ttl=0.05)
    eventually(lambda: not db.count("reserved/"))
    assert sum(race(lambda cart: shop.reserve(db, "hat", cart), "abcdefgh")) == 3
    assert not shop.buy(db, "hat", "idle")
    assert sum(race(lambda cart: shop.buy(db, "hat", cart), "abcdefgh")) == 3
    assert db.get("stock/hat") == 0


def test_a_cart_edited_on_two_devices_keeps_both_edits(db):
    cart = recipe("A cart that outlives the majority")
    phone = cart.add(db, "shopper", cart.add(db, "shopper", None, "book"), "pen")

    def while_the_laptop_edits(_):
        cart.add(db, "shopper", cart.remove(db, "shopper", None, "book"), "ink")
        return cart.EMPTY | {"lines": {"line": "lamp"}}

    phone = cart.edit(db, "shopper", phone, while_the_laptop_edits)
    assert len(db.session("shopper").versions("cart")) == 2
    assert cart.show(db, "shopper", phone)[0] == ["ink", "lamp", "pen"]
