"""The dashboard on a cluster in trouble. These take too long for `make test`: `make dashboard`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from time import sleep, time

from playwright.sync_api import expect

from tests.faults.bad_disk import BadDisk
from tests.frontends.dashboard.operating import cells, click, end, expect_outcome
from tests.frontends.rest.leases_and_locks import lock_path, post
from tests.proxies.programs import Proxy, from_the_page
from tests.wire import Http, eventually

SET_HIDDEN = """(hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def traffic_of(node):
    return node.request("GET", "/v1/activity", seconds=300).ok["traffic"]


def test_a_replicas_page_shows_the_load_on_the_primary_and_none_of_its_own(visit, launch):
    cluster = launch(direct=True)
    eventually(lambda: cluster.primary() == 3)
    page = visit(cluster.url(1), "locks")
    for view in "Transactions", "Queues", "Keys", "Overview":
        with page.expect_response("**/v1/**"):
            page.get_by_role("link", name=view).click()
    primary, loads, visited = Http(cluster.url(3)), cells(page, "#members", "Requests"), time()
    eventually(lambda: any(second["time"] > visited for second in traffic_of(primary)))
    assert sum(second["requests"] for second in traffic_of(primary)) == 0
    expect(loads).to_have_text(["0/s"] * 3)

    eventually(lambda: primary.put("hot", "v").ok and loads.last.inner_text() != "0/s")
    expect(loads.first).to_have_text("0/s")
    expect(page.locator("#rate b").first).not_to_have_text("0/s")
    expect(cells(page, "#busiest", "Key").first).to_have_text("hot")


def test_the_traffic_that_died_with_a_node_is_not_drawn_as_none(visit, launch):
    cluster = launch(direct=True)
    survivor = Http(cluster.url(1))
    eventually(lambda: Http(cluster.url(2)).put("k", "v").ok and len(traffic_of(survivor)) > 3)
    killed = time()
    cluster.kill(2)
    eventually(lambda: traffic_of(survivor)[-1]["time"] > killed + 1)
    page = visit(cluster.url(1))
    expect(page.locator("#rate")).to_contain_text("without node 2")
    drawn = page.evaluate("import('./dashboard/activity.js').then((it) => it.recent.traffic)")
    assert drawn and all(point["time"] > killed - 1 for point in drawn)


def test_full_disks_raise_an_alarm(visit, launch, tmp_path):
    disks = {node: BadDisk(tmp_path / f"disk{node}.json") for node in (1, 2, 3)}
    cluster = launch(environments={n: disk.environment for n, disk in disks.items()}, direct=True)
    page = visit(cluster.url(1))
    summary = page.locator("#summary")
    expect(summary).to_contain_text("Can lose1 node")

    disks[2].set(free_bytes=1000)
    expect(page.locator("#alarm")).to_contain_text("There is no disk space on node 2.")
    expect(summary).to_contain_text("Can lose0 nodes")
    expect(cells(page, "#members", "Role").nth(1)).to_contain_text("disk full")
    for disk in disks.values():
        disk.set(free_bytes=1000)
    expect(page.locator("#alarm")).to_contain_text("Writes are refused")
    eventually(lambda: Http(cluster.url(1)).put("k", "v").status == 507)
    expect(summary).to_contain_text("Disks full")
    expect(summary).not_to_contain_text("still take writes")
    expect(page.get_by_role("log")).to_contain_text("Node 2 ran out of disk space")

    for disk in disks.values():
        disk.set()
    expect(summary).to_contain_text("Healthy")


def test_what_happens_while_the_tab_is_hidden_appears_with_its_own_time(visit, launch):
    cluster = launch(direct=True)
    eventually(lambda: cluster.primary() == 3)
    page = visit(cluster.url(1))
    expect(page.get_by_role("log")).to_contain_text("Node 3 became primary")
    page.evaluate(SET_HIDDEN, True)

    killed = time()
    cluster.kill(3)
    eventually(lambda: not any(cluster.status(n)["members"][2]["reachable"] for n in (1, 2)))
    successor = cluster.primary()
    cluster.start(3)
    eventually(lambda: cluster.status(1)["members"][2]["reachable"])
    recovered = time()
    sleep(1)
    expect(page.get_by_role("log")).not_to_contain_text("is back in touch")

    page.evaluate(SET_HIDDEN, False)
    expect(page.get_by_role("log")).to_contain_text("Node 3 is back")
    for text in f"Node {successor} became primary", "Node 3 went out of touch", "Node 3 is back":
        when = page.locator("#events li", has_text=text).first.locator("time")
        seen = datetime.fromisoformat(when.get_attribute("datetime")).timestamp()
        assert killed < seen < recovered + 0.5


def test_behind_a_balancer_it_acts_and_blames_no_node_for_anothers_death(visit, launch):
    cluster = launch(direct=True)
    assert post(Http(cluster.url(1)), lock_path("a//b c"), {"ttl": 600}).ok
    with closing(Proxy("nginx")) as proxy:
        proxy.start(from_the_page("nginx", cluster.urls))
        page = visit(f"http://{proxy.address}", "locks", failures="status of 50[23]|net::ERR_")
        end(page, page.locator("#held"), "Release")
        expect(page.locator("#held")).to_contain_text("No lock is held")

        page.get_by_role("link", name="Overview").click()
        expect(page.locator("#node")).to_have_text("through a balancer")
        expect(page.locator("#members")).not_to_contain_text("this one")
        cluster.kill(1)
        expect(page.locator("#summary")).to_contain_text("Degraded")
        expect(page.locator("#rate")).to_contain_text("without node 1")
        cluster.kill(2, 3)
        expect(page.locator("#alarm")).to_contain_text("No node answers at this address")


def test_a_backup_can_be_cancelled_and_neither_it_nor_a_release_hides_a_failure(visit, launch):
    cluster = launch(direct=True)
    assert post(Http(cluster.url(1)), lock_path("l"), {"ttl": 600}).ok
    page = visit(cluster.url(1), "locks", failures="status of 50[34]|net::ERR_")
    notice, stalled = page.locator("#backup-notice"), []
    page.route("**/v1/backup", lambda route: stalled.append(route))
    with page.expect_request("**/v1/backup"):
        click(page, "Back up")
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/backup")):
        click(notice, "Cancel")
    expect(notice).to_contain_text("The backup was cancelled")

    click(page.locator("#held"), "Release")
    cluster.kill(2, 3)
    expect(page.locator("#alarm")).to_contain_text("no majority")
    click(page.locator("#confirm"), "Release")
    expect_outcome(page, "Could not release")
    click(page, "Back up")
    expect(notice).to_contain_text("No backup was saved")
    expect(notice).to_contain_text("majority")
    assert len(stalled) == 1  # It did not ask for a backup that could only wait.
    page.unroute_all(behavior="ignoreErrors")


def test_holders_are_named_by_token_and_leave_the_page_with_the_admins_token(visit, launch):
    cluster = launch(1, direct=True, secure=True)
    page = visit(cluster.url(1), "locks", failures="status of 401", width=880)

    def call(method, path, token, **body):
        headers = {"Authorization": f"Bearer {token}"}
        url = cluster.url(1) + path
        return page.request.fetch(url, method=method, data=body or None, headers=headers).json()

    shop, admin = (
        call("POST", "/v1/tokens", cluster.token, name=name, admin=True) for name in ("shop", "ops")
    )
    call("POST", lock_path("long" * 1000), shop["token"], ttl=600, holder="x" * 1000)
    call("POST", lock_path("other"), admin["token"], ttl=600)
    page.locator("#token").fill(admin["token"])
    page.keyboard.press("Enter")
    expect(cells(page, "#held", "Token")).to_have_text(["shop", "ops"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 880
    assert page.locator("#held").bounding_box()["height"] < 300
    page.get_by_label("Filter the locks").fill("shop")
    for card in "#held", "#leases":
        expect(cells(page, card, "Token")).to_have_text(["shop"])

    page.get_by_role("link", name="Overview").click()
    call("DELETE", f"/v1/tokens/{admin['id']}", cluster.token)
    expect(page.locator("#sign-in")).to_be_visible()
    expect(page.locator("main table")).to_have_count(0)


def test_one_slow_request_is_reported_with_the_time_that_it_took(launch):
    node = Http(launch(1, direct=True).url(1))
    begin = {"lock": [{"key": "k"}], "idle_timeout": 200, "timeout": 200}
    holder = post(node, "/v1/transactions", begin).ok["id"]
    with ThreadPoolExecutor() as pool:
        began, put = time(), pool.submit(node.put, "k", "v", timeout=60)
        eventually(lambda: node.request("GET", "/v1/transactions").ok["waiting_writes"])
        sleep(2.6)  # Just into the bucket that ends at 5 s.
        assert node.request("DELETE", f"/v1/transactions/{holder}").ok and put.result().ok
        took = time() - began
    slow = eventually(lambda: [it["p99"] for it in traffic_of(node) if (it["p99"] or 0) > 2.5])
    assert 2.6 <= slow[0] <= took
