"""etcdctl's commands against three nodes. `make etcd` runs this."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from kvstore.testing import LocalCluster
from tests.frontends.etcd.programs import needs_etcd_3_5
from tests.wire import PATIENCE_S

pytestmark = needs_etcd_3_5("etcdctl", "version")


class Etcdctl:
    def __init__(self, urls):
        self.urls = urls
        self._command = ["etcdctl", f"--endpoints={','.join(urls)}"]

    def run(self, line, stdin=""):
        command = [*self._command, *line.split()]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_S
        )

    def __call__(self, line, stdin=""):
        done = self.run(line, stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    def json(self, line):
        return json.loads(" ".join(self(f"{line} --write-out=json")))

    @contextmanager
    def running(self, line):
        """Yields a function that reads some lines. The command is ended as by Ctrl-C."""
        command = ["timeout", str(PATIENCE_S), *self._command, *line.split()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield lambda count: [process.stdout.readline().strip() for _ in range(count)]
            finally:
                process.terminate()


@pytest.fixture(scope="module")
def etcdctl():
    with LocalCluster(3, direct=True, flags=["--election-timeout", "2s"]) as cluster:
        yield Etcdctl(cluster.urls)
        for log in map(cluster.log, cluster.ids):
            assert "Traceback" not in log, log


def test_put_get_txn_and_del(etcdctl):
    assert etcdctl("put k/a 1") == etcdctl("put k/b 2") == ["OK"]
    assert etcdctl("get k/ --prefix --order=DESCEND") == ["k/b", "2", "k/a", "1"]
    txn = 'value("k/a") = "1"\n\nput k/a 3\n\nget k/a\n\n'
    assert etcdctl("txn", txn) == ["SUCCESS", "OK"]
    assert etcdctl("txn", txn) == ["FAILURE", "k/a", "3"]
    assert etcdctl("del k/ --prefix --prev-kv") == ["2", "k/a", "3", "k/b", "2"]


def test_watch_and_compact(etcdctl):
    first = etcdctl.json("put w 1")["header"]["revision"]
    with etcdctl.running(f"watch w --rev={first} --prev-kv") as lines:
        assert lines(3) == ["PUT", "w", "1"]
        etcdctl("put w 2")
        assert lines(5) == ["PUT", "w", "1", "w", "2"]
    assert etcdctl(f"compact {first + 1} --physical") == ["compacted", "revision", f"{first + 1}"]
    for command in "get", "watch":
        assert "has been compacted" in etcdctl.run(f"{command} w --rev={first}").stderr


def test_lease(etcdctl):
    lease = etcdctl("lease grant 600")[1]
    etcdctl(f"put leased v --lease={lease}")
    assert lease in etcdctl("lease list")
    assert etcdctl(f"lease keep-alive --once {lease}")[-1] == "TTL(600)"
    assert etcdctl(f"lease timetolive --keys {lease}")[-1] == "keys([leased])"
    etcdctl(f"lease revoke {lease}")
    assert etcdctl("get leased") == []


def test_lock(etcdctl):
    with etcdctl.running("lock door") as holder:
        [key] = holder(1)
        assert etcdctl("get door/ --prefix --keys-only") == [key]
    assert etcdctl("lock door echo mine") == ["mine"]


def test_elect(etcdctl):
    with etcdctl.running("elect --listen vote") as observer:
        with etcdctl.running("elect vote first") as first:
            assert first(2)[1] == observer(2)[1] == "first"
        with etcdctl.running("elect vote second") as second:
            assert second(2)[1] == observer(2)[1] == "second"


def test_members_status_and_health(etcdctl):
    members = etcdctl.json("member list")["members"]
    assert [member["clientURLs"] for member in members] == [[url] for url in etcdctl.urls]
    [leader] = {each["Status"]["leader"] for each in etcdctl.json("endpoint status --cluster")}
    assert leader in [member["ID"] for member in members]
    assert [each["health"] for each in etcdctl.json("endpoint health")] == [True] * 3
    assert etcdctl("alarm list") == [] and etcdctl("defrag").count("Finished") == 3
    assert "kvstore token" in etcdctl.run("user list").stderr
