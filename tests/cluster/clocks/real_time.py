"""Real nodes on wrong clocks, and a real chronyd. `make clocks` runs these; `make test` does not.

They need Debian's `faketime` and `chrony`, and neither sets the system's clock nor leaves loopback.
"""

import getpass
import http.client
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.frontends.rest.leases_and_locks import grant
from tests.wire import Http, eventually

HOUR_S = 3600
PATIENT = ["--election-timeout", "3s"]  # So that a busy machine causes no election.
DRIFTING = {1: "+0 x1.0001", 2: "+2 x1", 3: "+1 x0.9999"}


def find(program, package):
    found = shutil.which(program, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    return found or pytest.fail(f"{program} is not on PATH: install {package}", pytrace=False)


@pytest.fixture
def preload():
    prefix = Path(find("faketime", "faketime")).resolve().parents[1]
    for pattern in "lib*/faketime", "lib/*/faketime":
        for library in prefix.glob(f"{pattern}/libfaketimeMT.so.1"):
            return {"LD_PRELOAD": str(library)}
    pytest.fail(f"libfaketimeMT.so.1 is not under {prefix}: install libfaketime", pytrace=False)


@pytest.fixture
def drifting(preload):
    return {node: preload | {"FAKETIME": clock} for node, clock in DRIFTING.items()}


class Walls:
    """Wall clocks that can be set while the nodes run. The monotonic ones are left alone."""

    def __init__(self, preload, directory):
        self._files = {node: directory / f"wall{node}" for node in (1, 2, 3)}
        common = preload | {"FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        self.environments = {}
        for node, file in self._files.items():
            self.environments[node] = common | {"FAKETIME_TIMESTAMP_FILE": str(file)}
            self.set(node, 0)

    def set(self, node, offset_s):
        (draft := self._files[node].with_suffix(".new")).write_text(f"{offset_s:+d}\n")
        draft.replace(self._files[node])


@pytest.fixture
def chronyd(tmp_path):
    """It serves this machine's time, and has no server of its own to ask."""
    with socket.socket(type=socket.SOCK_DGRAM) as holder:
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
    (config := tmp_path / "chrony.conf").write_text(
        f"port {port}\nbindaddress 127.0.0.1\nallow 127.0.0.1\nlocal stratum 8\n"
        f"cmdport 0\nbindcmdaddress /\npidfile {tmp_path}/chronyd.pid\n"
    )
    flags = ["-x", "-d", "-4", "-U", "-u", getpass.getuser(), "-f", config]
    with subprocess.Popen([find("chronyd", "chrony"), *flags]) as process:
        process.address = f"127.0.0.1:{port}"
        yield process
        process.terminate()


def read(cluster, node):
    """The quickest of many readings, with `lead`: how far it is ahead of this machine's clock."""
    readings = []
    with closing(http.client.HTTPConnection(*Http(cluster.url(node)).address, timeout=10)) as link:
        for _ in range(30):
            sent = time.time()
            link.request("GET", "/v1/time")
            told = json.load(link.getresponse())
            readings.append(told | {"sent": sent, "received": time.time()})
    best = min(readings, key=lambda told: told["received"] - told["sent"])
    return best | {"lead": best["now"] - (best["sent"] + best["received"]) / 2}


def read_all(cluster):
    return [read(cluster, node) for node in cluster.ids]


def observe(cluster, seconds):
    """A reading of every node, about twice a second."""
    rounds, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        rounds.append(read_all(cluster))
        time.sleep(0.4)
    return rounds


def spread_ms(readings, field="lead"):
    values = [told[field] for told in readings]
    return (max(values) - min(values)) * 1000


def width_ms(rounds):
    return max(told["latest"] - told["earliest"] for row in rounds for told in row) * 1000


def settle(cluster):
    eventually(lambda: cluster.primary() == 3)
    eventually(lambda: all(told["earliest"] for told in read_all(cluster)))
    eventually(lambda: width_ms([read_all(cluster)]) < 3)
    time.sleep(3)


def test_clocks_2_s_and_200_ppm_apart_agree_within_1_ms(launch, drifting):
    settle(cluster := launch(direct=True, environments=drifting, flags=PATIENT))
    rounds = observe(cluster, 30)
    worst_ms = max(map(spread_ms, rounds))
    print(f"\nBerkeley: {worst_ms:.3f} ms apart at most, intervals {width_ms(rounds):.3f} ms")
    assert worst_ms <= 1
    first, last = rounds[0], rounds[-1]
    assert spread_ms(first, "offset") == pytest.approx(2000, abs=10)  # The clocks are faked,
    assert spread_ms(last[::2], "offset") < spread_ms(first[::2], "offset") - 4  # and do drift.
    assert last[0]["lead"] == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("node", [1, 3], ids=["replica", "primary"])
def test_a_wall_clock_an_hour_off_moves_no_time_and_ends_nothing_early(
    launch, preload, tmp_path, node
):
    walls, life_s = Walls(preload, tmp_path), 16
    walls.set(node, HOUR_S)
    settle(cluster := launch(direct=True, environments=walls.environments, flags=PATIENT))
    api, timestamps, leads = Http(cluster.url(2)), [], []
    began = time.monotonic()
    assert (
        api.put("ttl", "v", ttl=life_s).ok and api.put("leased", "v", lease=grant(api, life_s)).ok
    )

    def check(offset_s):
        for readings in observe(cluster, 1):
            leads.extend(abs(told["lead"]) * 1000 for told in readings)
            assert api.put("stamped", "v").ok
            timestamps.append(api.get("stamped", entry=True).ok["timestamp"])
        assert readings[node - 1]["offset"] == pytest.approx(-offset_s, abs=1)
        assert cluster.primary() == 3

    check(HOUR_S)
    for offset_s in 0, -HOUR_S, 0, HOUR_S, -HOUR_S:
        walls.set(node, offset_s)
        check(offset_s)
    cluster.stop(node)
    cluster.start(node)
    lived = {}
    while len(lived) < 2:
        assert time.monotonic() < began + life_s + 5
        for key in {"ttl", "leased"} - lived.keys():
            if api.get(key).status == 404:
                lived[key] = time.monotonic() - began
        time.sleep(0.005)
    settle(cluster)
    check(-HOUR_S)
    print(
        f"\nmoved {max(leads):.3f} ms at most; of {life_s} s, ttl lived {lived['ttl']:.3f}", end=""
    )
    print(f" and the lease {lived['leased']:.3f}; {len(timestamps)} timestamps")
    assert max(leads) <= 2 and min(lived.values()) >= life_s
    assert timestamps == sorted(set(timestamps))


def test_nodes_follow_chronyd_and_fall_back_to_berkeley(launch, drifting, chronyd):
    flags = ["--ntp", chronyd.address, "--ntp-poll", "1s", *PATIENT]
    settle(cluster := launch(direct=True, environments=drifting, flags=flags))
    rounds = observe(cluster, 15)
    readings = [told for row in rounds for told in row]
    off_ms, apart_ms = max(abs(t["lead"]) for t in readings) * 1000, max(map(spread_ms, rounds))
    print(f"\nNTP: {off_ms:.3f} ms from chronyd and {apart_ms:.3f} ms apart at most", end="")
    print(f", intervals {width_ms(rounds):.3f} ms")
    assert off_ms <= 1 and apart_ms <= 1
    for told in readings:
        assert told["source"] == "ntp"
        assert told["earliest"] <= told["received"] and told["sent"] <= told["latest"]

    chronyd.terminate()
    eventually(lambda: all(told["source"] == "berkeley" for told in read_all(cluster)))
    assert all(abs(told["lead"]) < 0.01 for told in read_all(cluster))  # It slews to the average.
    eventually(lambda: "it does not answer" in cluster.log(3))
