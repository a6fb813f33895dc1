"""A running node's disk fills up or fails. `bad_disks.py` has the slow and the hung ones."""

import sys

import pytest

from tests.faults.bad_disk import BadDisk
from tests.wire import Http, eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults need /proc")


def test_a_full_disk_refuses_growth_and_a_failed_sync_stops_the_node(launch, tmp_path):
    disk = BadDisk(tmp_path / "disk.json")
    cluster = launch(1, environments={1: disk.environment}, direct=True)
    http = Http(cluster.url(1))

    def session(method, body=None):
        return http.request(method, "/v1/sessions/ann/cart", body)

    assert http.put("kept", "v").ok and http.put("unwanted", "v").ok and session("PUT", b"v").ok
    disk.set(full=True)
    eventually(lambda: http.put("probe", "v").status == 507)
    assert http.put("refused", "v").error == session("PUT", b"w").error == (507, "disk_full")
    assert http.delete("unwanted").ok and session("DELETE").ok
    eventually(lambda: "waiting for room" in cluster.log(1))  # LMDB could not write.
    assert http.get("kept").body == b"v"
    disk.set()
    eventually(lambda: http.put("probe", "v").status == 200)
    assert session("PUT", b"w").ok

    disk.set(failing="node")
    with pytest.raises(ConnectionError):
        eventually(lambda: not http.put("probe", "v").ok)
    eventually(lambda: not cluster.is_running(1))
    assert "stopping: the disk failed: [Errno 5]" in cluster.log(1)
    disk.set()
    cluster.start(1)
    assert http.values(timeout=60) == {"kept": "v", "probe": "v"}
