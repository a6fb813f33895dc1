"""Patroni and two PostgreSQL servers on three nodes with access control. `make patroni` runs this.

It needs Debian's patroni, python3-etcd and postgresql. As root, it runs them as `postgres`.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from tests.auth.holders import Guarded
from tests.wire import PATIENCE_S

TTL_S = 20  # Patroni's least.
LEADER = "/service/demo/leader"
USER = "postgres" if os.geteuid() == 0 else None


def wait_for(what, look):
    began = time.monotonic()
    while not look():
        assert time.monotonic() < began + 3 * PATIENCE_S, f"it never happened: {what}"
        time.sleep(0.5)
    print(f"{what}: after {time.monotonic() - began:.1f} s")


class Member:
    def __init__(self, name, directory, cluster, token):
        self.name, self._data = name, directory / name
        self.log = directory / f"{name}.log"
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            api, self._port = f"127.0.0.1:{a.getsockname()[1]}", b.getsockname()[1]
        database = f"127.0.0.1:{self._port}"
        hosts = [urlsplit(url).netloc for url in cluster.urls]
        settings = {
            "scope": "demo",
            "name": name,
            "etcd3": {"hosts": hosts, "username": "patroni", "password": token},
            "restapi": {"listen": api, "connect_address": api},
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": {"ttl": TTL_S, "loop_wait": 2, "retry_timeout": 9},
                "initdb": [{"auth": "trust"}, "no-sync"],
            },
            "postgresql": {
                "listen": database,
                "connect_address": database,
                "data_dir": str(self._data),
                "bin_dir": str(self._programs),
                "pgpass": str(directory / f"{name}.pgpass"),
                "parameters": {"unix_socket_directories": str(directory)},
                "authentication": {
                    "superuser": {"username": "postgres"},
                    "replication": {"username": "replicator", "password": "replicator"},
                },
            },
        }
        (file := directory / f"{name}.yml").write_text(json.dumps(settings))
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                ["patroni", file],
                cwd=directory,
                env={"PATH": os.defpath},
                user=USER,
                group=USER,
                stdout=log,
                stderr=log,
            )

    def sql(self, query):
        """What it printed, or None if it failed."""
        address = f"host=127.0.0.1 port={self._port} user=postgres connect_timeout=5"
        run = subprocess.run(
            [self._programs / "psql", "-XAtc", query, address], capture_output=True
        )
        return None if run.returncode else run.stdout.decode().strip()

    def is_primary(self):
        return self.sql("select pg_is_in_recovery()") == "f"

    def kill(self):
        self._process.kill()
        self._process.wait()
        with suppress(FileNotFoundError, ProcessLookupError):
            postmaster = int((self._data / "postmaster.pid").read_text().split()[0])
            os.kill(postmaster, signal.SIGQUIT)  # At once, and with all its children.
            wait_for(f"{self.name} is down", lambda: not (self._data / "postmaster.pid").exists())


def test_patroni_outlasts_our_failover_and_makes_its_own():
    assert shutil.which("patroni", path=os.defpath), "install patroni and python3-etcd"
    with ExitStack() as stack:
        cluster = stack.enter_context(Guarded(3, direct=True))
        directory = Path(stack.enter_context(TemporaryDirectory("-patroni")))
        if USER:
            shutil.chown(directory, USER)
        token = cluster.admin().issue("/service/").token

        def start(name):
            member = Member(name, directory, cluster, token)
            stack.callback(lambda: print(member.log.read_text()[-3000:]))
            stack.callback(member.kill)
            return member

        def leader():
            return cluster.admin(cluster.primary()).get(LEADER, entry=True).ok

        first = start("first")
        wait_for("the first leads", first.is_primary)
        assert first.sql("create table notes as select 1 as n")
        second = start("second")
        wait_for("the second follows", lambda: second.sql("select sum(n) from notes") == "1")
        held = leader()
        assert held["value"] == "first"

        # The primary, and then the others, so that the node that Patroni talks to is among them.
        primary = cluster.primary()
        for victim in sorted(cluster.ids, key=lambda node: node != primary):
            cluster.kill(victim)
            until = time.monotonic() + (seconds := TTL_S + 5 if victim == primary else 8)
            while time.monotonic() < until:
                assert first.is_primary() and not second.is_primary()
                time.sleep(1)
            assert leader() == held
            print(f"the first still leads {seconds} s after node {victim} was killed")
            cluster.start(victim)
            cluster.wait_until_healthy()
        assert "demot" not in first.log.read_text().lower()

        assert first.sql("insert into notes values (2)")
        wait_for("the second has the row", lambda: second.sql("select sum(n) from notes") == "3")
        first.kill()
        wait_for("the second leads", second.is_primary)
        assert leader()["value"] == "second"
        assert second.sql("insert into notes values (4)")
        assert second.sql("select sum(n) from notes") == "7"
        assert not any("Traceback" in cluster.log(node) for node in cluster.ids)
