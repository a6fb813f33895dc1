"""The key browser and the editor's fields. `make dashboard` runs these."""

import json
import random

import pytest
from playwright.sync_api import expect

from kvstore.testing import LocalCluster
from tests.frontends.dashboard.keys_page import (
    expect_notice,
    expect_rows,
    open_key,
    press,
    sign_in,
)
from tests.wire import Http, put

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def node(tab):
    with LocalCluster(1, direct=True) as cluster:
        yield Http(cluster.url(1))


def entry_of(node, key):
    return node.get(key, entry=True).ok


def test_folders_and_keys_have_urls_that_reload_and_back_follow(visit, node):
    node.run(put("f/a/1"), put("f/a/2"), put("f/b & c?#%+"))
    page = visit(node.url, "keys?prefix=f/")
    expect(page.locator(".folder")).to_have_text("f/a/2 keys · 12 B")
    open_key(page, "f/b & c?#%+")
    page.locator(".folder").click()
    page.wait_for_url(lambda url: "prefix=f/a/" in url)
    page.reload()
    expect_rows(page, ["f/a/1", "f/a/2"])
    expect(page.locator("#editor-title")).to_have_text("f/b & c?#%+")
    page.go_back()
    expect_rows(page, ["f/a/", "f/b & c?#%+"])
    page.go_back()
    expect(page.locator("#editor")).to_be_hidden()
    page.get_by_label("Folders").select_option("none")
    expect_rows(page, ["f/a/1", "f/a/2", "f/b & c?#%+"])


def test_a_search_shows_hits_as_it_goes_can_be_stopped_and_goes_on_from_there(visit, node):
    for batch in range(20):
        assert node.run(*(put(f"s/{batch:02}/{n}") for n in range(10_000))).ok
    node.run(put("s/0-Needle"), put("s/z-needle"))
    page = visit(node.url, "keys?prefix=s/")
    held = []
    page.route("**/v1/names?*cursor=*", lambda route: held.append(route))
    page.get_by_label("Part of a name").fill("needle")
    expect(page.locator("#key-list .foot")).to_contain_text("the first 50,")
    expect_rows(page, ["s/0-Needle"])
    press(page, "Stop")
    page.unroute("**/v1/names?*cursor=*")  # That lets the second page go.
    expect(page.locator("#key-list .foot")).to_contain_text("Keep looking")
    expect(page.locator("#key-list .foot")).to_contain_text("the first 10")
    press(page, "Keep looking")
    expect_rows(page, ["s/0-Needle", "s/z-needle"])
    expect(page.locator("#key-list .foot")).to_have_text("Looked at all 200,002 keys.")


def test_a_delete_is_listed_and_undone_and_a_revert_takes_the_ttl_typed(visit, node):
    first = node.run(put("d/back"), put("d/gone", "dear"), put("d/timed")).ok["revision"]
    node.request("DELETE", "/v1/kv", prefix="d/")
    node.put("d/back", "again")
    page = visit(node.url, "keys?list=deleted&prefix=d/")
    expect_rows(page, ["d/timed", "d/gone"])
    press(page, "Undo the delete of d/gone")
    press(page, "Revert", "#confirm")
    expect_rows(page, ["d/timed"])
    assert node.get("d/gone").body == b"dear"

    open_key(page, "d/timed")
    page.get_by_label("Seconds to live").fill("600")
    press(page, f"Revert to revision {first}")
    press(page, "Revert", "#confirm")
    expect_notice(page, "Reverted")
    assert "expires" in entry_of(node, "d/timed")
    page.get_by_role("link", name="Changes").click()
    expect(page.locator("#key-list .pill")).to_have_text(
        3 * ["created"] + 3 * ["deleted"] + 3 * ["created"]
    )


def test_a_key_gets_the_ttl_and_type_that_the_form_shows(visit, node):
    node.put("t", "old", ttl=600)
    page = visit(node.url, "keys?prefix=t")
    value = page.locator("#value")
    press(page, "New key")
    page.locator("#key").press("Enter")
    expect(value).to_be_focused()
    expect(page.locator("#editor-notice")).to_be_empty()
    value.fill("12")
    press(page, "Create")
    press(page, "Save mine anyway")
    expect_notice(page, "Saved")
    assert "expires" not in entry_of(node, "t")

    page.get_by_label("Type").select_option("json")
    page.get_by_label("Seconds to live").fill("600")
    press(page, "Save")
    expect_notice(page, "Saved")
    assert entry_of(node, "t")["value"] == 12 and "expires" in entry_of(node, "t")
    page.get_by_label("Keep its present expiry").uncheck()
    page.get_by_label("Type").select_option("bytes")
    expect(value).to_have_value("31 32")
    press(page, "Save")
    expect_notice(page, "Saved")
    assert node.get("t").body == b"12" and "expires" not in entry_of(node, "t")


def test_names_read_as_they_were_written_and_no_two_look_alike(visit, node):
    plain = ["C:\\xdebug", "a", "a b", "می\u200cخواهم", "👩\u200d👩\u200d👧", "❤\ufe0f\u200d🔥"]  # noqa: RUF001
    names = {name: name for name in plain} | {
        "a ": "a\\x{20}",
        "a\u200db": "a\\x{e2}\\x{80}\\x{8d}b",
        "a\xa0b": "a\\x{c2}\\x{a0}b",
        "\\x{20}": "\\x{5c}x{20}",
    }
    node.run(*(put(f"n/{name}", f"{n}") for n, name in enumerate(names)))
    page = visit(node.url, "keys?prefix=n/")
    for n, shown in enumerate(names.values()):
        page.locator(".key").first.wait_for()
        at = page.locator(".key code").all_text_contents().index(f"n/{shown}")
        page.locator(".key").nth(at).click()
        expect(page.locator("#value")).to_have_value(f"{n}")


def test_a_diff_shows_indentation_and_a_change_far_into_a_line(visit, node):
    node.put("diff", "a:\n  b: 1\n")
    node.put("diff", "a:\n    b: 1\n")
    page = visit(node.url, "keys?key=diff")
    expect(page.locator("#history ins mark")).to_have_text("··")
    page.locator("#value").fill("x" * 5000 + "mine")
    node.put("diff", "x" * 5000 + "yours")
    press(page, "Save")
    expect(page.locator("#editor-notice mark")).to_have_text(["yours", "mine"])


def test_a_mistake_is_placed_by_line_and_column_and_a_limit_is_in_plain_words(visit, node):
    node.put("m", "{}", JSON)
    page = visit(node.url, "keys?key=m", failures="status of 413")
    for kind, text, message in [
        ("json", '{\n  "é": 1,\n}', "Line 3, column 1: this is not JSON: expected a name"),
        ("json", '["😀" 2]', "Line 1, column 6: this is not JSON: expected a comma or ]"),
        ("bytes", "00\n0g", "Line 2, column 2: “g” is not"),
        ("text", "x" * (4 << 20) + "x", "Nothing was written. The value is 4,194,305 bytes"),
    ]:
        page.get_by_label("Type").select_option(kind)
        page.locator("#value").evaluate("(box, text) => { box.value = text }", text)
        page.locator("#value").dispatch_event("input")
        press(page, "Save")
        expect_notice(page, message)


def test_the_check_of_json_agrees_with_the_browsers_parser(visit, node):
    rng, whole = random.Random(1), json.dumps({"a": [1.5e-9, True, None, {}], "é\n": [[], "\\"]})
    cuts = [rng.randrange(len(whole)) for _ in range(2000)]
    texts = [whole[:at] + rng.choice(["", *'{}[],:"\\0-.e \n']) + whole[at + 1 :] for at in cuts]
    disagreements = """async (texts) => {
        const { checkJson } = await import("./dashboard/json_syntax.js");
        const passes = (check, text) => { try { check(text); return 1 } catch { return 0 } };
        return texts.filter((text) => passes(checkJson, text) !== passes(JSON.parse, text));
    }"""
    assert visit(node.url, "keys").evaluate(disagreements, texts) == []


def test_a_large_value_is_edited_in_parts_and_its_history_stays_short(visit, node):
    start = "😀é\n".encode() * 100_000 + "😀".encode() * 50_000
    node.put("large", b"\n" * 1_000_000)
    node.put("large", start + b"old.")
    page = visit(node.url, "keys?key=large")
    page.get_by_label("Find in all parts").fill("old")
    press(page, "Find")
    page.keyboard.type("new")
    assert len(page.locator("#value").input_value()) <= 32_000
    press(page, "Previous part")
    press(page, "Save")
    expect_notice(page, "Saved")
    assert node.get("large").body == start + b"new."
    expect(page.locator(".version")).to_have_count(3)
    for summary in page.locator("#history summary").all():
        summary.click()
    expect(page.locator("#history .excerpt")).to_have_count(3)
    assert page.evaluate("document.documentElement.scrollHeight") < 3000


def test_a_token_that_runs_out_takes_its_values_with_it(visit, launch):
    cluster = launch(1, direct=True, secure=True)
    url, admin = cluster.url(1), {"Authorization": f"Bearer {cluster.token}"}
    page = visit(url, "keys?key=k", failures="status of 401")
    page.request.post(f"{url}/v1/txn", data={"then": [put("k", "hunter2")]}, headers=admin)
    expect(page.locator("#sign-in")).to_be_visible()
    brief = {"name": "brief", "admin": True, "ttl": 20}
    sign_in(page, page.request.post(f"{url}/v1/tokens", data=brief, headers=admin).json()["token"])
    expect(page.locator("#history")).to_contain_text("hunter2")
    expect(page.locator("#sign-in[open]")).to_contain_text("expired")
    assert "hunter2" not in page.content() + page.locator("#value").input_value()
