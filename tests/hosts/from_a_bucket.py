"""Part of `make archive`: follow the guide to restoring, on separate machines and with S3."""

import os

from tests.backup.s3 import s3_server
from tests.hosts.machines import ADMIN
from tests.hosts.restoring import BUCKET, restore_to_a_moment
from tests.hosts.three_nodes import site  # noqa: F401


def test_the_guide_leads_from_a_bucket_to_three_serving_nodes(site, monkeypatch):  # noqa: F811
    machines = site.machines
    store = s3_server(machines.root / "ceph", machines.address(ADMIN), machines.prefix(ADMIN))
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in machines.enter_context(store).items():
        monkeypatch.setenv(name, value)
    restore_to_a_moment(site, BUCKET)
