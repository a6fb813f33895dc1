"""What the runner asks of a cluster itself: whether it serves and is whole; removals; backups."""

import http.client
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from urllib.parse import urlsplit

from tests.faults.stage import Failure

PATIENCE_S = 60


class Operator:
    def __init__(self, stage):
        self._stage = stage
        self._numbers = count(1)
        self.revision = 0  # Of an acknowledged write.
        self.abandoned = False  # Tells those in other threads to give up.

    def await_service(self, nodes):
        """Returns once a write and then a linearizable read have succeeded at each of them."""
        with ThreadPoolExecutor(len(nodes)) as threads:
            self.revision = max(threads.map(self._write_and_read, nodes))

    def await_whole(self):
        """Returns once every node hears all the others, and agrees that they all vote."""
        nodes = self._stage.cluster.ids

        def is_whole(node):
            status, body = self._ask(node, "GET", "/v1/status")
            members = json.loads(body)["members"] if status == 200 else []
            return [it["id"] for it in members if it["voting"] and it["reachable"]] == nodes

        self._until(f"nodes {nodes} to be the voters", lambda: all(map(is_whole, nodes)))

    def remove(self, node, rng):
        def removed():
            through = rng.choice(self._stage.members)
            return self._ask(through, "DELETE", f"/v1/members/{node}?timeout=1")[0] == 200

        self._until(f"node {node} to be removed", removed)

    def await_exit(self, node):
        stage = self._stage
        self._until(f"removed node {node} to stop", lambda: not stage.cluster.is_running(node))
        if "has been removed" not in stage.last_words(node):
            raise Failure(f"node {node} exited by itself: {stage.last_words(node)}")

    def back_up(self, node):
        """Returns whether the node gave a backup. It need not, but one that it gives is whole."""
        acknowledged = self.revision
        status, body = self._ask(node, "GET", "/v1/backup?timeout=5")
        if status != 200:
            return False
        path = self._stage.folder / f"{next(self._numbers)}.backup"
        path.write_bytes(body)
        command = [sys.executable, "-m", "kvstore", "verify", "--json", path]
        verified = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
        if verified.returncode:
            raise Failure(f"{path.name}, from node {node}, is not whole: {verified.stderr.strip()}")
        if (revision := json.loads(verified.stdout)["revision"]) < acknowledged:
            raise Failure(f"{path.name} ends at revision {revision}, and lacks {acknowledged}")
        path.unlink()
        return True

    def put_large(self, node, value):
        """The put need not succeed. If it does, every member that answers has the same bytes."""
        path = f"/v1/kv/large/{next(self._numbers)}"
        if self._ask(node, "PUT", path, value)[0] in (200, 201):
            for other in list(self._stage.members):
                status, found = self._ask(other, "GET", f"{path}?timeout=2")
                if status in (200, 404) and found != value:
                    raise Failure(f"node {other} does not have what was put at {path}")

    def _write_and_read(self, node):
        value = b"%d" % next(self._numbers)
        path = f"/v1/kv/probe/{value.decode()}?timeout=0.5"

        def succeed(method, body=None):
            def attempt():
                reply = self._ask(node, method, path, body)
                return reply[0] in (200, 201, 404) and reply

            return self._until(f"node {node} to serve a {method}", attempt)[1]

        revision = json.loads(succeed("PUT", value))["revision"]
        if (found := succeed("GET")) != value:
            raise Failure(f"node {node} acknowledged a write of {value}, and then read {found}")
        return revision

    def _ask(self, node, method, path, body=None):
        """The status and the body, or no status if the whole reply did not come."""
        address = urlsplit(self._stage.cluster.url(node)).netloc
        try:
            with closing(http.client.HTTPConnection(address, timeout=10)) as connection:
                connection.request(method, path, body)
                response = connection.getresponse()
                status, body = response.status, response.read()
        except (OSError, http.client.HTTPException):
            return None, b""
        if status in (400, 500):
            raise Failure(f"node {node} answered {method} {path} with {status}: {body}")
        return status, body

    def _until(self, what, look):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := look()):
            self._stage.check_alive()
            if self.abandoned or time.monotonic() > deadline:
                raise Failure(f"waited {PATIENCE_S} s for {what}")
            time.sleep(0.02)
        return found
