"""The editor, when requests are slow or fail and tokens end. `keys_checks.py` has the rest."""

import pytest
from playwright.sync_api import expect

from kvstore.testing import LocalCluster
from tests.frontends.dashboard.keys_page import (
    click_key,
    expect_notice,
    expect_rows,
    held_back,
    open_key,
    press,
    sign_in,
)
from tests.wire import Http, put


@pytest.fixture(scope="module")
def node(tab):
    with LocalCluster(1, direct=True) as cluster:
        yield Http(cluster.url(1))


def test_a_slow_save_is_shown_is_written_once_and_is_never_called_discarded(visit, node):
    node.run(put("slow/a"), put("slow/b"))
    page = visit(node.url, "keys?prefix=slow/&key=slow/a")
    value = page.locator("#value")
    value.fill("one")
    press(page, "Save")
    expect_notice(page, "Saved")
    press(page, "Save")
    expect_notice(page, "There is nothing to save")
    value.fill("two")
    expect(page.locator("#editor-notice")).to_be_empty()

    with held_back(page, "put") as next_request:
        press(page, "Save")
        expect_notice(page, "Saving…")
        value.press("Control+Enter")
        click_key(page, "slow/b")
        expect(page.locator("#confirm")).to_be_hidden()
        next_request().continue_()
        expect(page.locator("#editor-title")).to_have_text("slow/b")
    entry = node.get("slow/a", entry=True).ok
    assert (entry["value"], entry["version"]) == ("two", 3)


def test_what_is_typed_while_another_key_loads_is_not_dropped_unasked(visit, node):
    node.run(put("load/a"), put("load/b"))
    page = visit(node.url, "keys?prefix=load/&key=load/a", failures="net::ERR_")
    value = page.locator("#value")
    expect(value).to_have_value("v")
    with held_back(page, "get") as next_request:
        click_key(page, "load/b")
        expect(page.locator(".detail")).to_have_attribute("aria-busy", "true")
        value.fill("typed meanwhile")
        next_request().continue_()
        press(page, "Cancel", "#confirm")
        page.wait_for_url("**key=load/a")
        click_key(page, "load/b")
        next_request().abort()
        expect_notice(page, "That key could not be loaded")
    expect(value).to_have_value("typed meanwhile")

    node.put("load/a", "theirs")
    press(page, "Refresh")
    expect_notice(page, "This key has changed")
    expect(page.locator(".version", has_text="current")).to_contain_text("theirs")
    press(page, "Load it")
    press(page, "Discard", "#confirm")
    expect(value).to_have_value("theirs")


def test_a_revert_that_fails_says_so_where_it_is_seen(visit, node):
    first, *_ = (node.put("revert", f"{n}").ok["revision"] for n in range(9))
    page = visit(node.url, "keys?key=revert", failures="net::ERR_", width=360)
    with held_back(page, "put") as next_request:
        press(page, f"Revert to revision {first}")
        expect(page.locator("#confirm :is(del, ins)")).to_have_text(["8", "0"])
        press(page, "Revert", "#confirm")
        next_request().abort()
        expect_notice(page, "It is not known whether that was written")
    expect(page.locator("#editor-notice")).to_be_in_viewport(ratio=1)


def test_nothing_stays_on_show_when_a_token_expires(visit, launch):
    cluster = launch(1, direct=True, secure=True)
    url, admin = cluster.url(1), {"Authorization": f"Bearer {cluster.token}"}
    page = visit(url, "keys?key=vault/k", failures="status of 40[13]")

    def post(path, body):
        return page.request.post(f"{url}/v1/{path}", data=body, headers=admin).json()

    def expect_no_secret():
        assert "hunter" not in page.content() + page.locator("#value").input_value()

    def end(token):
        """To the page, a token that is revoked is one that has expired."""
        page.request.delete(f"{url}/v1/tokens/{token['id']}", headers=admin)
        expect(page.locator("#sign-in[open]")).to_contain_text("expired")
        expect_no_secret()

    post("txn", {"then": [put("vault/k", "hunter2"), put("shop/k")]})
    first = post("tokens", {"name": "first", "admin": True})
    sign_in(page, first["token"])
    expect(page.locator("#history")).to_contain_text("by admin")
    page.locator("#value").fill("hunter3")
    end(first)
    second = post("tokens", {"name": "second", "admin": True})
    sign_in(page, second["token"])
    expect(page.locator("#value")).to_have_value("hunter3")
    end(second)

    grants = [{"prefix": "shop/", "access": "read"}]
    sign_in(page, post("tokens", {"name": "till", "grants": grants})["token"])
    expect(page.locator("#no-key")).to_contain_text("Your token may not see this")
    expect(page.locator("#grants")).to_contain_text("as till. This token may read keys under shop/")
    expect_rows(page, ["shop/"])
    expect_no_secret()
    page.locator(".folder").click()
    open_key(page, "shop/k")
