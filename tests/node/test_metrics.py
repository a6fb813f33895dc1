"""`/metrics` on a real cluster, the example alerts, and JSON logs. Later tests harm the nodes."""

import json
import logging
import re
import shutil
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kvstore.server.logs import JsonLines
from kvstore.testing import LocalCluster
from tests.wire import Http, Reply, eventually, get, put

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/alerts.yml"
KEY = "/v1/kv/{key}"


class Scrape:
    def __init__(self, node, token=None, ca=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        tls = ca and ssl.create_default_context(cafile=ca)
        link = HTTPSConnection(*node.address, context=tls) if ca else HTTPConnection(*node.address)
        with closing(link):
            link.request("GET", "/metrics", headers=headers)
            reply = Reply.read(link.getresponse())
        assert reply.status == 200
        self.text = reply.body.decode()
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the samples that have these labels."""
        name = f"kvstore_{name}"
        named = [s for s in self.samples if s.name == name]
        return sum(s.value for s in named if s.labels.items() >= labels.items())


def since_now(node):
    before = Scrape(node)
    return lambda name, **labels: Scrape(node)(name, **labels) - before(name, **labels)


def post(node, path, **body):
    return node.request("POST", path + "?timeout=60" * ("?" not in path), json.dumps(body))


@pytest.fixture(scope="module")
def cluster():
    flags = ["--election-timeout", "2s", "--log-format", "json"]
    with LocalCluster(direct=True, flags=flags) as cluster:
        eventually(lambda: cluster.primary() == 3)
        yield cluster


@pytest.fixture
def node(cluster):
    return Http(cluster.url(3))


@pytest.fixture(scope="module")
def full_scrape(tmp_path_factory):
    """Of a node with TLS, scheduled backups and an archive, which has every metric."""
    flags = ["--backup-dir", str(tmp_path_factory.mktemp("backups"))]
    flags += ["--archive", str(tmp_path_factory.mktemp("archive"))]
    with LocalCluster(1, direct=True, secure=True, flags=flags) as cluster:

        def whole():
            scrape = Scrape(Http(cluster.url(1)), cluster.token, cluster.ca)
            has_clock = "\nkvstore_clock_uncertainty_seconds " in scrape.text
            return has_clock and scrape("last_backup_timestamp_seconds") and scrape

        return eventually(whole)


def test_requests_are_counted_by_route_and_never_by_their_text(node):
    rise = since_now(node)
    for _ in range(3):
        assert node.put("secret", "secret").ok
    assert node.get("secret-too").status == node.request("PATCH", "/secret").status == 404
    assert node.raw(b"secret\r\n\r\n").status == 400
    assert rise("requests_total", route=KEY, method="PUT", status="200") == 3
    assert rise("requests_total", route=KEY, method="GET", status="404") == 1
    assert rise("requests_total", route="other", method="other") == 2
    assert rise("request_seconds_bucket", route=KEY, method="PUT", le="+Inf") == 3
    assert rise("request_seconds_sum", route=KEY, method="PUT") > 0
    assert rise("fsync_seconds_count", log="ordered") > 0
    assert rise("revision") == 3
    assert "secret" not in Scrape(node).text


def test_a_watch_is_timed_once_as_it_opens(node):
    rise = since_now(node)
    with node.connect() as link:
        link.sendall(b"GET /v1/watch HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert link.recv(12) == b"HTTP/1.1 200"
        assert rise("watchers") == rise("requests_total", route="/v1/watch") == 1
        assert Scrape(node)("connections") >= 2
        took_s = rise("request_seconds_sum", route="/v1/watch")
    eventually(lambda: rise("watchers") == 0)
    assert rise("request_seconds_sum", route="/v1/watch") == took_s


def test_the_wait_for_a_lock_is_not_latency(node):
    rise = since_now(node)
    assert post(node, "/v1/locks/l", ttl=600).ok
    assert rise("leases") == 1
    rise, began = since_now(node), time.monotonic()
    assert post(node, "/v1/locks/l", ttl=600, wait=0.3).error == (409, "lock_busy")
    took_s, waited_s = time.monotonic() - began, rise("lock_wait_seconds_sum", kind="named")
    assert waited_s > 0
    assert 0 < rise("request_seconds_sum", route="/v1/locks/{name}") < took_s - waited_s


def test_transactions_are_counted_by_mode_and_by_how_they_end(node):
    def begin(mode, *ops, idle=200):
        reply = post(node, "/v1/transactions", mode=mode, ops=ops, idle_timeout=idle)
        return f"/v1/transactions/{reply.ok['id']}"

    rise = since_now(node)
    loser = begin("optimistic", get("a"))
    assert post(node, begin("timestamp", put("a")), commit=True).ok
    assert post(node, loser, ops=[put("b")], commit=True).error == (409, "conflict")
    assert post(node, begin("optimistic"), **{"if": [{"key": "a", "exists": False}]}).status == 412
    assert node.request("DELETE", begin("timestamp")).ok

    older, younger, hasty = begin("2pl", put("a")), begin("2pl", put("b")), begin("2pl")
    assert rise("transactions_open") == 3
    assert post(node, f"{hasty}?timeout=0.1", ops=[put("a")]).status in (409, 504)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(post, node, older, ops=[put("b")], commit=True)
        assert post(node, younger, ops=[put("a")]).error == (409, "deadlock")
        assert waiting.result().ok
    begin("optimistic", idle=0.01)
    eventually(lambda: rise("transactions_open") == 0)

    scrape = Scrape(node)
    aborts = [s for s in scrape.samples if s.name == "kvstore_transaction_aborts_total" and s.value]
    assert {(s.labels["mode"], s.labels["cause"]): s.value for s in aborts} == {
        ("optimistic", "conflict"): 1,
        ("optimistic", "condition"): 1,
        ("optimistic", "abandoned"): 1,
        ("timestamp", "client"): 1,
        ("2pl", "timeout"): 1,
        ("2pl", "deadlock"): 1,
    }
    assert scrape("transaction_commits_total") == 2
    assert scrape("transaction_commits_total", mode="2pl") == 1
    assert scrape("lock_wait_seconds_count", kind="transaction") >= 2


def test_the_alerts_and_the_docs_name_what_exists(full_scrape):
    scrape, rules = full_scrape, ALERTS.read_text()
    assert set(re.findall(r"kvstore_\w+", rules)) <= {sample.name for sample in scrape.samples}
    for name, label, value in re.findall(r'(kvstore_\w+){(\w+)="(.*?)"', rules):
        assert any(s.name == name and s.labels[label] == value for s in scrape.samples), name
    documented = re.findall(r"`(kvstore_\w+)", (ROOT / "docs/reference/metrics.md").read_text())
    assert set(documented) == set(re.findall(r"# TYPE (kvstore_\w+)", scrape.text))
    assert 0 < scrape("data_bytes") < scrape("disk_size_bytes") > scrape("disk_free_bytes") > 0
    assert 0 < time.time() - scrape("last_backup_timestamp_seconds") < 3600
    assert 360 < (scrape("certificate_expiry_timestamp_seconds") - time.time()) / 86_400 < 366


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")
def test_promtool_accepts_the_metrics_and_the_rules(full_scrape):
    subprocess.run(["promtool", "check", "metrics"], input=full_scrape.text, text=True, check=True)
    subprocess.run(["promtool", "check", "rules", ALERTS], check=True)
    cases = Path(__file__).with_name("alerts_test.yml")
    subprocess.run(["promtool", "test", "rules", cases], check=True)


def test_a_pause_shows_as_a_stall(cluster):
    rise = since_now(Http(cluster.url(1)))
    cluster.pause(1)
    time.sleep(0.4)
    cluster.resume(1)
    eventually(lambda: rise("loop_stall_seconds_sum") > 0.25)


def test_a_failover_shows(cluster, node):
    survivor = Http(cluster.url(2))
    before = Scrape(survivor)
    assert before("can_lose") == before("role") == before("role", role="replica") == 1
    assert post(node, "/v1/transactions", idle_timeout=200).ok
    cluster.kill(1, 2)
    eventually(lambda: Scrape(node)("role", role="electing"))
    alone = Scrape(node)
    assert alone("transaction_aborts_total", cause="failover") == 1
    assert alone("can_lose") == alone("transactions_open") == 0
    assert alone("member_reachable") == alone("member_reachable", member="3") == 1
    cluster.start(2)
    eventually(lambda: Scrape(node)("elections_total") > before("elections_total"))


def test_each_line_of_a_json_log_is_an_object(cluster):
    lines = [json.loads(line) for line in cluster.log(3).splitlines()]
    assert {line["node"] for line in lines} == {3}
    assert any(line["message"].startswith("this node is primary") for line in lines)
    assert all(datetime.fromisoformat(line["time"]).tzinfo for line in lines)
    assert not any("exception" in line for line in lines)


def test_a_refusal_to_start_is_json_too(tmp_path):
    flags = ["--log-format", "json", "--data", tmp_path, "--read-only"]
    done = subprocess.run([sys.executable, "-m", "kvstore", "serve", *flags], capture_output=True)
    line = json.loads(done.stderr)
    assert (done.returncode, line["level"]) == (1, "error")
    assert "--join" in line["message"]


def test_a_traceback_and_a_path_that_is_not_utf8_stay_on_one_line():
    error = OSError, OSError("two\nlines"), None
    record = logging.LogRecord("kvstore", logging.ERROR, "", 0, "in %s", ("a\udcff",), error)
    (text,) = JsonLines(1).format(record).splitlines()
    assert json.loads(text)["message"] == "in a\\udcff"
    assert json.loads(text)["exception"].endswith("OSError: two\nlines")


@pytest.mark.parametrize("as_json", [False, True])
def test_a_traceback_shows_where_but_quotes_no_value(as_json):
    script = f"""
from kvstore.server import logs
log, value = logs.start(1, {as_json}), b"hunter" + b"2"
try:
    int(value)
except ValueError as error:
    log.exception("caught")
    raise ExceptionGroup("uncaught", [KeyError(value), AssertionError("two primaries")]) from error
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1 and "hunter2" not in done.stderr
    for words in "line 5", "ValueError", "stopping", "KeyError", "AssertionError: two primaries":
        assert words in done.stderr


def test_a_node_starts_without_loading_what_only_a_request_needs():
    late = "prometheus_client", "kvstore.frontends.rest.openapi"
    script = f"import sys, kvstore.server.serve; sys.exit(any(n in sys.modules for n in {late}))"
    subprocess.run([sys.executable, "-c", script], check=True)
