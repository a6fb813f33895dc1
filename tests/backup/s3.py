"""A real S3 server: Ceph's gateway, over one monitor and one store in memory.

It needs Debian's ceph-mon, ceph-osd and radosgw.
"""

import socket
import subprocess
import uuid
from contextlib import ExitStack, contextmanager

from tests.wire import eventually

BUCKET = "backups"
_KEY_ID, _SECRET = "test", "not-a-secret"

_SETTINGS = """\
[global]
fsid = {fsid}
mon host = [v2:127.0.0.1:{monitor_port}]
public addr = 127.0.0.1
cluster addr = 127.0.0.1
ms bind msgr1 = false
auth cluster required = none
auth service required = none
auth client required = none
ms mon client mode = crc
run dir = {root}
crash dir = {root}
log file = {root}/$name.log
err to stderr = false
mon cluster log file = {root}/cluster.log
mon data = {root}/mon
mon data avail crit = 0
osd data = {root}/osd
osd objectstore = memstore
memstore device bytes = 4294967296
osd pool default size = 1
osd pool default pg num = 1
osd pool default pg autoscale mode = off
osd crush chooseleaf type = 0
paxos propose interval = 0.05
rgw data = {root}
rgw frontends = beast endpoint={gateway}
rgw thread pool size = 16
"""


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


@contextmanager
def s3_server(root, host="127.0.0.1", prefix=()):
    """Yields the variables with which to reach `BUCKET`. Each program is run under `prefix`."""
    root.mkdir()
    (root / "osd").mkdir()
    gateway, monitor_port = f"{host}:{_free_port()}", _free_port()
    fsid, settings = str(uuid.uuid4()), root / "ceph.conf"
    text = _SETTINGS.format(root=root, fsid=fsid, gateway=gateway, monitor_port=monitor_port)
    settings.write_text(text)

    def line(program, *arguments):
        return [*prefix, program, "--conf", settings, *arguments]

    def run(*command):
        subprocess.run(line(*command), check=True, timeout=60, stdout=subprocess.DEVNULL)

    def start(*command):
        process = stack.enter_context(subprocess.Popen(line(*command, "--foreground")))
        stack.callback(process.kill)

    def make_bucket():
        signing = "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{_KEY_ID}:{_SECRET}"
        unsigned_body = "--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"
        curl = "curl", "--silent", "--fail", "--noproxy", "*", "--request", "PUT"
        command = [*prefix, *curl, *signing, *unsigned_body, f"{endpoint}/{BUCKET}"]
        return subprocess.run(command).returncode == 0

    endpoint = f"http://{gateway}"
    with ExitStack() as stack:
        address, monitors = f"[v2:127.0.0.1:{monitor_port}]", root / "monitors"
        run("monmaptool", "--create", "--fsid", fsid, "--addv", "a", address, monitors)
        run("ceph-mon", "--id", "a", "--mkfs", "--monmap", monitors)
        start("ceph-mon", "--id", "a")
        run("ceph", "osd", "new", osd := str(uuid.uuid4()))
        run("ceph-osd", "--id", "0", "--mkfs", "--osd-uuid", osd)
        start("ceph-osd", "--id", "0")
        user = "--uid=test", "--display-name=test", "--access-key", _KEY_ID, "--secret", _SECRET
        run("radosgw-admin", "user", "create", *user)
        start("radosgw")
        eventually(make_bucket)
        yield {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": _KEY_ID,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
        }
