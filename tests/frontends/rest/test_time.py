"""`/v1/time`, and the clocks in `/v1/status`."""

import os
import time
from pathlib import Path

import pytest

from tests.wire import eventually


def read(node):
    return node.request("GET", "/v1/time").ok


def test_each_node_tells_the_time_within_its_interval(a, b, c):
    for node in a, b, c:
        eventually(lambda node=node: read(node)["earliest"])
        before, told, after = time.time(), read(node), time.time()
        assert told.keys() == {"hlc", "now", "earliest", "latest", "offset", "source"}
        assert told["source"] == "berkeley"
        assert told["earliest"] <= told["now"] <= told["latest"]
        assert before - 1e-4 <= told["now"] - told["offset"] <= after + 1e-4  # Read afresh.
        assert abs(told["offset"]) < 1 and told["hlc"] <= read(node)["hlc"]


def test_time_takes_no_options(a):
    assert a.request("GET", "/v1/time", zone="utc").error == (400, "invalid_request")


def test_status_has_every_members_offset_and_uncertainty(cluster):
    def known():
        members = cluster.status(1)["members"]
        return all(member["clock_uncertainty"] for member in members) and members

    for member in eventually(known):
        assert abs(member["clock_offset"]) < 1 and 0 < member["clock_uncertainty"] < 5


@pytest.mark.skipif(not Path("/proc/net/udp").exists(), reason="needs Linux's /proc")
def test_with_no_ntp_server_named_no_node_has_a_udp_socket(cluster):
    for node in cluster.ids:
        process = Path(f"/proc/{cluster.pid(node)}")
        rows = [row for table in process.glob("net/udp*") for row in table.read_text().split("\n")]
        udp = {f"socket:[{row.split()[9]}]" for row in rows if row}
        held = {os.path.basename(os.path.realpath(file)) for file in process.glob("fd/*")}
        assert any(name.startswith("socket:") for name in held) and not held & udp
