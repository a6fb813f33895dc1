"""The three nodes of the guides, and an operator who types what the pages say."""

import re

import pytest

from tests.hosts.machines import ADMIN, Machines
from tests.manual import pages
from tests.wire import PATIENCE_S, eventually

HOSTS = ["db1", "db2", "db3"]


def commands(page, heading, language="sh"):
    return pages.read(f"docs/guides/{page}").code(heading, language)


PREPARE, SERVE, USE = commands("setup.md", "Start three nodes")
EXPORTS = "".join(re.findall(r"export .*\n", USE))


class Site:
    def __init__(self, machines):
        self.machines = machines
        self.nodes = {}

    def admin(self, script):
        return self.machines.run(ADMIN, EXPORTS + script)

    def add_settings(self, lines):
        for host in HOSTS:
            with (self.machines.root / host / "node/settings.env").open("a") as settings:
                settings.write(lines)

    def set_cluster_id(self, script, cluster):
        for host in HOSTS:
            self.machines.run(host, script.replace("=ID", f"={cluster}"))

    def start(self, host, script=SERVE):
        self.nodes[host] = self.machines.start(host, script, f"{host}.log")

    def join(self, host, script):
        token = self.admin("echo $KVSTORE_TOKEN")
        self.start(host, f"export KVSTORE_TOKEN={token}{script}")

    def stop(self, *hosts):
        for host in hosts:
            self.nodes[host].terminate()
        for host in hosts:
            assert self.nodes[host].wait(PATIENCE_S) == 0

    def logged(self, host, words):
        return (self.machines.root / f"{host}.log").read_text().count(words)

    def await_status(self, pattern):
        eventually(lambda: re.search(pattern, self.admin("kvstore status --json || true")))

    def await_whole(self):
        self.await_status(r'"can_lose": ?1')

    def start_restored(self, said, set_id, serve, join, look):
        """The steps that follow `kvstore restore`, which printed `said`."""
        self.set_cluster_id(set_id, re.search(r"new cluster (\w+)", said)[1])
        self.start("db1", serve)
        for host in HOSTS[1:]:
            self.join(host, join)
        eventually(lambda: self.admin(f"{look.strip()} || true").count("voter") == 3)


@pytest.fixture
def site(tmp_path):
    with Machines(tmp_path) as machines:
        for name in (ADMIN, *HOSTS):
            machines.add(name)
        yield Site(machines)
    for log in sorted(tmp_path.glob("*.log")):
        print(f"\n{log.name}:\n{log.read_text()}")
        assert "Traceback" not in log.read_text()
