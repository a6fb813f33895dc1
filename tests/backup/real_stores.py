"""`make archive`: restores from a directory and from a real S3 server, after a total loss."""

import json
import os
import time
from random import Random

import pytest
from click.testing import CliRunner
from pyrage import x25519

from kvstore import HistoryTrimmed
from kvstore.cli import main
from tests.backup.s3 import BUCKET, s3_server
from tests.backup.total_loss import check_restore, lose_everything
from tests.cli.test_backups import run
from tests.wire import eventually

KEY = x25519.Identity.generate()


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with (
        s3_server(tmp_path_factory.mktemp("s3") / "ceph") as variables,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        yield f"s3://{BUCKET}"


@pytest.fixture(autouse=True)
def identity(tmp_path, monkeypatch):
    (tmp_path / "key").write_text(str(KEY))
    monkeypatch.setenv("KVSTORE_IDENTITY", str(tmp_path / "key"))


@pytest.mark.parametrize("store", ["directory", "s3"])
def test_the_end_and_ten_moments_are_restored_exactly(store, launch, tmp_path, request):
    data, flags = tmp_path / "data", ["--history-size", "8MiB", "--backup-every", "10s"]
    if store == "s3":
        place = f"{request.getfixturevalue('bucket')}/archive"
        flags += ["--encrypt-to", str(KEY.to_public())]
    else:
        place = str(tmp_path / "archive")
    cluster = launch(3, direct=True, flags=["--archive", place, *flags])

    def outrun_the_history():
        time.sleep(8)  # Longer than the archive may lag, so that its lag shows.
        with pytest.raises(HistoryTrimmed):
            list(cluster.client().list("", revision=1000))

    bank = lose_everything(cluster, 16_384, 800, outrun_the_history)
    report = json.loads(run("verify", place, "--json").stdout)
    assert len(report["spans"]) == 1 and not report["gaps"]
    end = check_restore(bank, place, data)
    age_s = max(bank.acknowledged_s.values()) - bank.acknowledged_s[end]
    print(f"\n{store}: the end is revision {end} of {len(bank.writes)}, {age_s:.1f} s old")
    assert age_s <= 5

    random = Random(0)
    for _ in range(5):
        revision = random.randrange(1, end)
        assert check_restore(bank, place, data, "--at", revision) == revision
        moment_s = random.uniform(bank.acknowledged_s[1], bank.acknowledged_s[end] - 1)
        revision = check_restore(bank, place, data, "--at", f"@{moment_s}")
        assert bank.acknowledged_s[revision + 1] > moment_s - 0.05
        assert bank.sent_s[revision] < moment_s + 0.05


def test_a_large_backup_goes_to_a_url_and_comes_back(bucket, launch, tmp_path):
    cluster, url = launch(1, direct=True), f"{bucket}/single/today.backup"
    db, live = cluster.client(), ("--url", cluster.url(1))
    for number in range(10):  # So that it is uploaded in parts.
        revision = db.put(f"large/{number}", Random(number).randbytes(4 << 20))
    run("backup", url, "--encrypt-to", KEY.to_public(), *live)
    assert "exists already" in run("backup", url, *live, exits=6).stderr
    assert "is whole" in run("verify", url).stdout
    assert "no such file" in run("verify", f"{url}x", exits=6).stderr
    run("restore", url, "--data", tmp_path / "data")
    db.delete("large/3")
    run("revert", "--prefix", "large/3", "--to", revision, "--from", url, "--yes", "--json", *live)
    assert db.get("large/3") == Random(3).randbytes(4 << 20)


def test_revert_reaches_past_the_history_through_the_archive(bucket, launch):
    place = f"{bucket}/reverted"
    cluster = launch(1, direct=True, flags=["--archive", place, "--history", "1s"])
    db = cluster.client()
    eventually(lambda: "archived a full" in cluster.log(1))
    db.put("config/a", 1)
    time.sleep(0.1)
    moment = f"@{time.time()}"
    time.sleep(0.1)
    db.txn(then=[{"op": "delete", "key": "config/a"}, {"op": "put", "key": "config/b", "value": 2}])
    line = "revert", "--prefix", "config/", "--to", moment, "--url", cluster.url(1)
    eventually(lambda: "trimmed" in CliRunner().invoke(main, [*line, "--dry-run"]).stderr)
    eventually(lambda: cluster.status(1)["archive"]["lag"] == 0)
    run(*line, "--from", place, "--yes")
    assert {entry.key: entry.value for entry in db.list("config/")} == {"config/a": 1}
