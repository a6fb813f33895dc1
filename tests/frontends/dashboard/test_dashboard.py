"""The dashboard, used in a browser as a person would."""

import json
from base64 import b64encode

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from kvstore.cli import main
from kvstore.testing import LocalCluster
from tests.frontends.dashboard.keys_page import expect_notice, open_key, press, sign_in
from tests.frontends.rest.leases_and_locks import grant, lock_path, post
from tests.wire import Http, eventually

JSON = {"Content-Type": "application/json"}
HTML = "<img src=//elsewhere.example/x onerror=alert(1)><script>alert(1)</script>"


@pytest.fixture(scope="module")
def node(tab):
    with LocalCluster(1, direct=True) as cluster:
        yield Http(cluster.url(1))


def entry_of(node, key):
    return node.run({"op": "get", "key_base64": b64encode(key).decode()}).ok["results"][0]["entry"]


def test_a_key_is_created_edited_deleted_and_reverted_from_the_keyboard(visit, node):
    page = visit(node.url, "keys")
    value = page.locator("#value")
    press(page, "New key")
    page.keyboard.type("..")  # Which no browser would send in a path.
    value.fill("dots")
    value.press("Control+Enter")
    expect_notice(page, "Saved")
    assert node.get("..").body == b"dots"
    expect(page.locator("#history")).to_contain_text("dots")

    first = node.put("k", "one").ok["revision"]
    press(page, "Refresh")
    open_key(page, "k")
    value.fill("mine")
    node.put("k", "theirs")
    press(page, "Save")
    expect_notice(page, "this key changed after you opened it")
    expect_notice(page, "theirs")
    expect(value).to_have_value("mine")
    assert node.get("k").body == b"theirs"
    press(page, "Save mine anyway")
    expect_notice(page, "Saved")
    assert node.get("k").body == b"mine"

    press(page, "Delete", "#editor")
    page.keyboard.press("Escape")
    expect(page.locator("#delete:not([aria-disabled])")).to_be_focused()
    assert node.get("k").status == 200
    page.keyboard.press("Enter")
    press(page, "Delete", "#confirm")
    expect_notice(page, "Deleted")
    assert node.get("k").status == 404

    press(page, f"Revert to revision {first}")
    press(page, "Revert", "#confirm")
    expect_notice(page, "Reverted")
    assert node.get("k").body == b"one"


def test_an_edit_changes_only_what_was_edited(visit, node):
    exact = b' {"value": 9007199254740993, "2": 1.10, "1": "}\\"", "1": 77}\n'
    cases = [  # A key, its name on the page, its value, how it is stored, and how 77 is written.
        (b"e/json", "e/json", exact, {"headers": JSON, "ttl": 600}, "77"),
        (b"e/\xff\0\xc3\xa9", r"e/\x{ff}\x{00}é", b"\x00\xff77", {"lease": grant(node)}, "37 37"),
        (b"e/\\x{41}", "e/\\x{5c}x{41}", b"\xef\xbb\xbf77\r\nb\r\n", {"ttl": 600}, "77"),
        (b"e/".ljust(4096, b"k"), "e/".ljust(4096, "k"), b"77", {"headers": JSON}, "77"),
        (b"e/mixed", "e/mixed", b"77\r\n\x00\\x{41}\n\r", {}, "77"),
    ]
    for key, _, stored, options, _ in cases:
        assert node.put(key, stored, **options).ok
    page = visit(node.url, "keys?prefix=e/")
    value = page.locator("#value")
    for key, name, stored, _, spelled in cases:
        before = entry_of(node, key)
        open_key(page, name)
        value.fill(value.input_value().replace(spelled, spelled.replace("7", "8")))
        value.press("Control+Enter")
        expect_notice(page, "Saved")
        after = entry_of(node, key)
        assert node.get(key).body == stored.replace(b"77", b"88")
        assert all(after.get(kept) == before.get(kept) for kept in ("type", "expires", "lease"))


def test_keys_come_a_page_at_a_time(visit, node):
    names = [f"p/{n:02}" for n in range(52)]
    node.run(*({"op": "put", "key": name, "value": ""} for name in [*names, "p0"]))
    page = visit(node.url, "keys")
    page.get_by_label("Key prefix").fill("p/")
    expect(page.locator(".key code")).to_have_text(names[:50])
    press(page, "Show more")
    expect(page.locator(".key code")).to_have_text(names)


def test_html_stays_text_in_every_view_and_fits_a_phone(visit, node):
    node.put(HTML, HTML)
    post(node, lock_path(HTML), {"ttl": 600, "holder": HTML})
    begin = {"lock": [{"key": HTML}], "idle_timeout": 200, "timeout": 200}
    holder = post(node, "/v1/transactions", begin).ok["id"]
    page = visit(node.url, "keys?delimiter=", width=360)

    def expect_text(selector, count):
        expect(page.locator(selector).get_by_text(HTML, exact=True)).to_have_count(count)
        expect(page.locator("main img, main script")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    open_key(page, HTML)
    expect(page.locator("#value")).to_have_value(HTML)
    expect_text("#key-list", 2)
    expect_text("#history", 1)
    with node.connect() as waiter:
        body = json.dumps(begin).encode()
        head = b"POST /v1/transactions?timeout=60 HTTP/1.1\r\nHost: localhost\r\n"
        head += b"Content-Length: %d\r\n\r\n"
        waiter.sendall(head % len(body) + body)
        page.get_by_role("link", name="Transactions").press("Enter")
        expect_text("#waits", 1)
        expect(page.locator("#waits [data-heading='Waits for']")).to_have_text(holder[-6:])
    page.get_by_role("link", name="Locks").press("Enter")
    expect_text("#held", 2)
    expect(page.locator("#leases")).to_contain_text("10 min")


def test_the_charts_follow_the_traffic_and_a_backup_verifies(visit, node):
    page = visit(node.url)
    with page.expect_download() as download:
        press(page, "Back up")
    verified = CliRunner().invoke(main, ["verify", str(download.value.path())])
    assert verified.exit_code == 0, verified.output

    def charted():
        node.get("k")
        rate, latency = (
            page.locator(f"{card} b").all_inner_texts() for card in ("#rate", "#latency")
        )
        return rate and rate[0] not in ("–", "0/s") and latency[0].endswith("s")  # noqa: RUF001

    eventually(charted)
    expect(page.locator("#latency path.line").first).to_be_attached()


def test_it_asks_for_a_token_and_says_what_that_may_not_see(visit, launch):
    cluster = launch(1, direct=True, secure=True)
    page = visit(cluster.url(1), failures="status of 40[13]")

    sign_in(page, "wrong")
    expect(page.get_by_role("dialog")).to_contain_text("That token was refused")
    reader = {"name": "reader", "grants": [{"prefix": "r/", "access": "read"}]}
    admin = {"Authorization": f"Bearer {cluster.token}"}
    made = page.request.post(f"{cluster.url(1)}/v1/tokens", data=reader, headers=admin)
    sign_in(page, made.json()["token"])
    expect(page.locator("#summary")).to_contain_text("Healthy")
    page.get_by_role("link", name="Locks").press("Enter")
    expect(page.locator("#held")).to_contain_text("Your token may not see this")
    assert page.evaluate("[sessionStorage.length, localStorage.length]") == [1, 0]

    with page.expect_event("load"):  # Until then, the old page may ask for a token too.
        press(page, "Sign out")
    sign_in(page, cluster.token)
    expect(page.locator("#held")).to_contain_text("No lock is held")


def test_a_failover_appears_and_so_does_the_loss_of_the_majority_and_the_node(visit, launch):
    cluster = launch(direct=True)
    eventually(lambda: cluster.primary() == 3)
    page = visit(cluster.url(1), failures="net::ERR_")
    roles = page.locator("#members [data-heading=Role]")
    expect(roles).to_have_text(["replica", "replica", "primary"])

    cluster.kill(3)
    expect(roles).to_contain_text(["primary", "unreachable"])
    expect(roles.last).to_have_text("unreachable")
    expect(page.get_by_role("log")).to_contain_text(f"Node {cluster.primary()} became primary")
    cluster.kill(2)
    expect(page.locator("#alarm")).to_contain_text("Node 1 has no majority")
    cluster.kill(1)
    expect(page.locator("#alarm")).to_contain_text("Node 1 is unreachable")


def test_the_overview_says_when_the_archive_fails_and_when_it_has_caught_up(
    visit, launch, tmp_path
):
    (blocker := tmp_path / "mount").touch()
    cluster = launch(1, direct=True, flags=["--archive", str(blocker / "archive")])
    line = visit(cluster.url(1)).locator("#archive")
    expect(line).to_contain_text("Not a directory")
    blocker.unlink()
    expect(line).to_have_text("The archive is up to date.")
