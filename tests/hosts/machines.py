"""Machines made of network namespaces, each with a home directory, on a network of their own."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

ADMIN = "admin"  # The operator's machine. It holds the bridge too.

# `ip netns exec` has made the mounts private, so only this command sees the other hosts file.
_PRELUDE = """
set -e
mount --bind "$ROOT/hosts" /etc/hosts
scp() { local to=${@: -1}; cp "${@:1:$#-1}" "$ROOT/${to/://}"; }
"""


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Machines(ExitStack):
    def __init__(self, root):
        super().__init__()
        self.root = root
        self._addresses = {}

    def add(self, name):
        """The first must be `ADMIN`."""
        (self.root / name).mkdir()
        ip("netns", "add", space := self._space(name))
        self.callback(ip, "netns", "delete", space)
        if name == ADMIN:
            ip("-n", space, "link", "add", "eth0", "type", "bridge")
        else:
            hub = self._space(ADMIN)
            ip("-n", hub, "link", "add", name, "type", "veth", "peer", "eth0", "netns", space)
            ip("-n", hub, "link", "set", name, "master", "eth0", "up")
        for device in ("lo", "eth0"):
            ip("-n", space, "link", "set", device, "up")
        self.give_new_address(name)

    def give_new_address(self, name):
        self._addresses[name] = last = max(self._addresses.values(), default=0) + 1
        ip("-n", self._space(name), "-4", "address", "flush", "dev", "eth0")
        ip("-n", self._space(name), "address", "add", f"10.74.0.{last}/24", "dev", "eth0")
        lines = [f"10.74.0.{number} {host}\n" for host, number in self._addresses.items()]
        (self.root / "hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))

    def address(self, name):
        return f"10.74.0.{self._addresses[name]}"

    def prefix(self, name):
        """Put this before a command to run it on that machine."""
        return ["ip", "netns", "exec", self._space(name)]

    def run(self, name, script):
        process = self._open(name, script, stdout=subprocess.PIPE)
        output, _ = process.communicate(timeout=120)
        assert process.returncode == 0, f"{script}\n{output}"
        return output

    def start(self, name, script, log):
        """The script's last line becomes the process."""
        *before, last = script.strip().splitlines()
        with (self.root / log).open("a") as file:
            return self._open(name, "\n".join([*before, f"exec {last}"]), stdout=file)

    def _open(self, name, script, stdout):
        variables = {key: text for key, text in os.environ.items() if "proxy" not in key.lower()}
        variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        process = subprocess.Popen(
            [*self.prefix(name), "bash", "-c", _PRELUDE + script],
            cwd=self.root / name,
            env=variables | {"ROOT": str(self.root)},
            stdout=stdout,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def _space(self, name):
        return f"kvstore-{os.getpid()}-{name}"
