"""The live suites of etcd3gw and tooz, unmodified, against three nodes. `make etcd` runs this.

They skip silently when no server answers, so the counts are checked: they are etcd 3.4.23's.
tooz also dials a fixed port on localhost, so each suite and its nodes get a network of their own.
"""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest

from kvstore.testing import LocalCluster

SUITES = {  # Passed and skipped.
    "etcd3gw.tests.test_etcd3gw": (23, 0),
    "tooz.tests.test_coordination": (65, 18),
    "tooz.tests.test_partitioner::TestPartitioner": (5, 0),
}


@pytest.mark.parametrize("suite", SUITES)
def test_as_many_pass_as_against_etcd(tmp_path, suite):
    report = tmp_path / "report.xml"
    program = [sys.executable, "-m", "tests.frontends.etcd.outside_suites", suite, report]
    subprocess.run(["unshare", "--net", "--map-root-user", *program], check=True)
    counts = ElementTree.parse(report).find("testsuite").attrib
    skipped = int(counts["skipped"])
    assert (int(counts["tests"]) - skipped, skipped) == SUITES[suite]


def run_in_new_network(suite, report):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    python = Path(os.environ["SUITES_PYTHON"]).absolute()
    with LocalCluster(3, direct=True, flags=["--election-timeout", "2s"]) as cluster:
        url = cluster.url(1)
        subprocess.run(
            [python, "-m", "pytest", "--quiet", f"--junitxml={report}", "--pyargs", suite],
            cwd=Path(report).parent,
            env={
                "PATH": os.environ["PATH"],
                "TOOZ_TEST_HTTP_URL": url,
                "TOOZ_TEST_ETCD_PORT": str(urlsplit(url).port),
                "TOOZ_TEST_URL": f"etcd3+{url}",
            },
            timeout=900,
            check=True,
        )
        for log in map(cluster.log, cluster.ids):
            assert "Traceback" not in log, log


if __name__ == "__main__":
    run_in_new_network(*sys.argv[1:])
