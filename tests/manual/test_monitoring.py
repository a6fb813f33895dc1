"""The page on monitoring answers every alert, and Prometheus accepts its configuration."""

import re
import shutil
import subprocess

import pytest

from tests.manual import pages

PAGE = "docs/guides/monitoring.md"
ALERTS = pages.ROOT / "deploy/alerts.yml"


def test_the_page_says_what_to_do_for_each_alert():
    answered = re.findall(r"`(Kvstore\w+)`", (pages.ROOT / PAGE).read_text())
    assert sorted(answered) == sorted(re.findall(r"alert: (\w+)", ALERTS.read_text()))


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")
def test_promtool_accepts_the_configuration(tmp_path):
    [configuration] = pages.read(PAGE).code("Metrics", "yaml")
    (tmp_path / "prometheus.yml").write_text(configuration)
    shutil.copy(ALERTS, tmp_path)
    for name in "ca.pem", "metrics.token":
        (tmp_path / name).touch()
    subprocess.run(["promtool", "check", "config", tmp_path / "prometheus.yml"], check=True)
