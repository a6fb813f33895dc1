"""Real nginx and HAProxy: Debian's default files, plus what docs/guides/proxies.md adds."""

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from tests.client.harness import eventually

PAGE = (Path(__file__).parents[2] / "docs/guides/proxies.md").read_text()

_TLS = {
    "nginx": r"(?m)^ *(proxy_)?ssl_.*\n| ssl(?=;)|(?<=http)s(?=://)",
    "haproxy": r"(?m)^ *default-server ssl.*\n| ssl crt \S+",
}
_TEMPORARY_FILES = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"


def from_the_page(name, urls, pem=None, ca=None):
    """Its configuration for these nodes. Without the proxy's `pem`, TLS is taken out."""
    [text] = re.findall(rf"```{name}\n(.*?)```", PAGE, re.DOTALL)
    if pem:
        text = text.replace("/etc/ssl/kv.example.pem", str(pem))
        text = text.replace("/etc/kvstore/ca.pem", str(ca))
    else:
        text = re.sub(_TLS[name], "", text)
    for number, url in enumerate(urls, 1):
        text = text.replace(f"db{number}:7400", urlsplit(url).netloc)
    text = re.sub(r".*db\d:7400.*\n", "", text)
    return re.sub(r"(listen |bind :)443", lambda it: f"{it[1].strip(': ')} ADDRESS", text)


class Proxy:
    """Its port is known at once. `ADDRESS` in a configuration stands for where it listens."""

    def __init__(self, name):
        self._name = name
        self._holder = socket.socket()  # Both programs can listen beside it.
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind(("127.0.0.1", 0))
        self.address = "{}:{}".format(*self._holder.getsockname())
        self._folder = Path(tempfile.mkdtemp(f"-{name}"))
        self._folder.chmod(0o755)  # Under root, nginx's workers are another user's.
        self.process = None

    def start(self, addition):
        addition, file = addition.replace("ADDRESS", self.address), self._folder / "main.conf"
        if self._name == "nginx":
            file.write_text(self._nginx_defaults().replace("ADDITION", addition))
            command = ["nginx", "-e", "stderr", "-c", file, "-g", "daemon off;"]
        else:
            defaults = Path("/etc/haproxy/haproxy.cfg").read_text()
            for_a_service = r"(?m)^\s*(log|chroot|stats|user|group|daemon|option\s+httplog)\b.*"
            file.write_text(re.sub(for_a_service, "", defaults) + addition)
            command = ["haproxy", "-db", "-n", "1000", "-f", file]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
        eventually(self._listens)

    def close(self):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self._holder.close()
        shutil.rmtree(self._folder)

    def _nginx_defaults(self):
        """With its files in our folder, and none of the machine's sites or modules."""
        paths = "".join(f"{it}_temp_path {self._folder / it};\n" for it in _TEMPORARY_FILES)
        text = Path("/etc/nginx/nginx.conf").read_text()
        text = text.replace("include /etc/nginx/conf.d/*.conf;", f"{paths}ADDITION")
        text = re.sub(r"include /etc/nginx/\w+-enabled/.*", "", text)
        return re.sub(r"/run/|/var/log/nginx/", f"{self._folder}/", text)

    def _listens(self):
        assert self.process.poll() is None, f"{self._name} has stopped"
        with socket.socket() as link:
            return link.connect_ex(self._holder.getsockname()) == 0
