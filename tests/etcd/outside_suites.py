"""The live suites of etcd3gw and tooz, unmodified, against three nodes. `make etcd` runs this.

They skip silently when no server answers, so the counts are checked: they are etcd 3.4.23's.
"""

import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest

SUITES = {
    "etcd3gw.tests.test_etcd3gw": (23, 0),
    "tooz.tests.test_coordination": (65, 18),
    "tooz.tests.test_partitioner::TestPartitioner": (5, 0),
}


@pytest.mark.parametrize("suite", SUITES)
def test_as_many_pass_as_against_etcd(launch, tmp_path, suite):
    url = launch(3, direct=True, flags=["--election-timeout", "2s"]).url(1)
    python, report = Path(os.environ["SUITES_PYTHON"]).absolute(), tmp_path / "report.xml"
    run = subprocess.run(
        [python, "-m", "pytest", "--quiet", f"--junitxml={report}", "--pyargs", suite],
        cwd=tmp_path,
        env={
            "PATH": os.environ["PATH"],
            "TOOZ_TEST_HTTP_URL": url,
            "TOOZ_TEST_ETCD_PORT": str(urlsplit(url).port),
            "TOOZ_TEST_URL": f"etcd3+{url}",
        },
        timeout=900,
    )
    assert run.returncode == 0
    counts = ElementTree.parse(report).find("testsuite").attrib
    skipped = int(counts["skipped"])
    assert (int(counts["tests"]) - skipped, skipped) == SUITES[suite]
