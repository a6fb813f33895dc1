"""The fixtures for users' own tests, run as a user's project would run them."""

import subprocess
import sys
import tomllib
from pathlib import Path

from tests.manual import pages

pytest_plugins = ["pytester"]

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PLUGIN = PROJECT["entry-points"]["pytest11"]["kvstore"]

MORE_TESTS = """
import json
from urllib.request import urlopen

pids = []

def test_keys_are_gone(kvstore_client, kvstore_cluster):
    assert list(kvstore_client.list()) == []
    kvstore_client.put(b"\\xff\\xff", 1)
    pids.append(kvstore_cluster.pid(1))

def test_that_took_no_restart(kvstore_client, kvstore_cluster):
    assert list(kvstore_client.list()) == [] and pids == [kvstore_cluster.pid(1)]
    kvstore_client.session("ann").put("cart", ["book"])

def test_sessions_are_gone(kvstore_client, kvstore_cluster):
    assert kvstore_client.session("ann").get("cart") is None
    urlopen(kvstore_cluster.url(1) + "/v1/locks/job", b'{"ttl": 600}').close()

def test_locks_are_gone(kvstore_client, kvstore_cluster):
    assert json.load(urlopen(kvstore_cluster.url(1) + "/v1/locks"))["locks"] == []
    kvstore_client.enqueue("mail", 1)

def test_jobs_are_gone(kvstore_client):
    assert kvstore_client.queue_depth("mail").ready == 0
"""


def test_each_test_gets_an_empty_store(pytester, monkeypatch):
    [example] = pages.read("docs/guides/testing.md").code("", "python")
    pytester.makepyfile(example + MORE_TESTS)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("KVSTORE_READ_ONLY", "1")  # A node that read this would refuse to start.
    pytester.runpytest_subprocess("-p", PLUGIN).assert_outcomes(passed=6)


def test_loading_it_imports_no_client_server_or_library():
    program = (
        "import sys, pytest; before = set(sys.modules); "
        f"import {PLUGIN}; print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT).split()
    packages = {"kvstore", "kvstore.api", "kvstore.client"}
    modules = {"kvstore.api.errors", "kvstore.api.version", "kvstore.client.errors"}
    assert set(loaded) == {PLUGIN, *packages, *modules}
