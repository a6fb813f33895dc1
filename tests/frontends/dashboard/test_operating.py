"""Locks, leases, transactions, queues and backups, as an operator sees them and acts on them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from kvstore.testing import LocalCluster
from tests.frontends.dashboard.operating import cells, click, end, expect_outcome
from tests.frontends.rest.leases_and_locks import grant, lock_path, post
from tests.wire import Http, eventually


@pytest.fixture(scope="module")
def node(tab):
    with LocalCluster(1, direct=True) as cluster:
        yield Http(cluster.url(1))


def test_releasing_the_only_lock_of_the_last_page_shows_the_page_before(visit, node):
    lease = grant(node)
    for number in range(26):
        assert post(node, lock_path(f"page/{number:02}"), {"lease": lease}).ok
    page = visit(node.url, "locks?filter=PAGE/")
    click(page.locator("#held"), "Next")
    expect(cells(page, "#held", "Lock")).to_have_text(["page/25"])
    end(page, page.locator("#held"), "Release")
    expect_outcome(page, "Released")
    expect(cells(page, "#held", "Lock")).to_have_count(25)

    page.get_by_label("Filter the locks").fill(lease)
    expect(page).to_have_url(f"{node.url}/#locks?filter={lease}")
    expect(cells(page, "#leases", "Lease")).to_have_text([lease])
    end(page, page.locator("#leases tbody tr").first, "Revoke")
    expect_outcome(page, f"Revoked lease {lease}.")
    assert node.request("GET", "/v1/locks", search="page/").ok["locks"] == []


def test_each_holder_and_waiter_is_named_and_a_release_passes_the_lock_on(visit, node):
    path = lock_path("a/../b?c")
    for holder in "ann", "bob":
        assert post(node, path, {"ttl": 600, "shared": True, "holder": holder}).ok
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(post, node, path, {"ttl": 600, "holder": "cy", "wait": 60})
        eventually(lambda: node.request("GET", path).ok["waiters"])
        page = visit(node.url, "locks?filter=b%3Fc")
        labels, first = cells(page, "#held", "Label"), page.locator("#held tbody tr").first
        expect(labels).to_have_text(["ann", "bob", "cy"])
        expect(cells(page, "#held", "State")).to_have_text([*["holds, shared"] * 2, "waits"])
        click(first, "Release")
        click(page.locator("#confirm"), "Cancel")
        assert len(node.request("GET", path).ok["holders"]) == 2
        end(page, first, "Release")
        expect_outcome(page, "Released")  # Its notice moves the rows, so wait for it.
        expect(labels).to_have_text(["bob", "cy"])
        end(page, first, "Release")
        assert waiter.result().ok


def test_a_blocked_put_is_shown_with_its_key_and_an_abort_lets_it_through(visit, node):
    locks = [{"key": f"stock/{number}"} for number in range(9)]
    begin = {"lock": locks, "idle_timeout": 200, "timeout": 200}
    holder = post(node, "/v1/transactions", begin).ok["id"]
    with ThreadPoolExecutor() as pool:
        put = pool.submit(node.put, "stock/8", "v", timeout=60)
        eventually(lambda: node.request("GET", "/v1/transactions").ok["waiting_writes"])
        page = visit(node.url, "transactions")
        expect(cells(page, "#waits", "Waiter")).to_have_text("a plain write")
        expect(cells(page, "#waits", "On")).to_have_text("stock/8")
        held = cells(page, "#open", "Holds").locator("code")
        expect(held.first).to_have_text("stock/8")
        click(page, "Show all 9")
        expect(held).to_have_count(9)
        page.get_by_label("Filter the transactions").fill("other")
        expect(page.locator("#waits")).to_contain_text("Nothing matches")
        page.get_by_label("Filter the transactions").fill("k/8")
        assert holder[-6:] in end(page, page.locator("#waits"), "Abort")
        assert put.result().ok
    expect_outcome(page, "Aborted")


def test_queues_show_their_jobs(visit, node):
    queues = "mail", "mail", "mail/dead", "other"
    assert node.run(*({"op": "enqueue", "queue": name, "value": "v"} for name in queues)).ok
    page = visit(node.url, "queues?filter=mail")
    expect(cells(page, "#depths", "Ready")).to_have_text(["2", "1"])
    expect(cells(page, "#depths", "Dead")).to_have_text(["1", "0"])
