"""What a restore does with access tokens."""

import json
from types import SimpleNamespace

import pytest

from kvstore.api.secrets import token_hash
from tests.auth.holders import SETTING, Guarded, Holder
from tests.cli.test_backups import run
from tests.cli.test_commands import running
from tests.ports import reserve_ports
from tests.wire import Http, eventually


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A node that was backed up, revoked `gone`, and died with that only in its log."""
    place = tmp_path_factory.mktemp("old")
    with Guarded(1, data=place, direct=True) as cluster:
        admin = cluster.admin()
        old = SimpleNamespace(admin=admin, app=admin.issue("k"), gone=admin.issue("k"))
        old.directory, old.backup = cluster.data(1), place / "backup"
        old.revision = admin.put("k", "1").ok["revision"]
        old.backup.write_bytes(admin.request("GET", "/v1/backup").body)
        assert admin.put("k", "2").ok
        admin.revoke(old.gone)
        cluster.kill(1)
    return old


def test_a_source_with_tokens_needs_a_choice(old, tmp_path):
    for line in (
        ["restore", old.backup, "--data", tmp_path / "new"],
        ["restore", old.directory, "--data", tmp_path / "new"],
        ["dev", "--restore", old.backup, "--data", tmp_path / "new"],
    ):
        said = run(*line, exits=6).stderr
        assert "--keep-tokens" in said and "--new-tokens" in said
        assert "not both" in run(*line, "--keep-tokens", "--new-tokens", exits=2).stderr
    assert not list(tmp_path.iterdir())


def test_kept_tokens_are_listed_less_those_revoked_after_the_target(old, tmp_path):
    flags = "--keep-tokens", "--at", old.revision
    said = run("restore", old.backup, "--data", tmp_path / "a", *flags).stdout
    assert old.app.id in said and old.gone.id in said
    said = run("restore", old.directory, "--data", tmp_path / "b", *flags).stdout
    assert old.app.id in said and old.gone.id not in said


def test_new_tokens_end_all_the_old_ones_whatever_a_setting_names(old, tmp_path):
    line = "restore", old.backup, "--data", tmp_path / "node1", "--new-tokens", "--json"
    secret = json.loads(run(*line).stdout)["admin_token"]
    with Guarded(1, data=tmp_path, direct=True) as cluster:
        cluster.admin_token = secret
        for named in old.admin, old.app:
            cluster.kill(1)
            cluster.settings[1][SETTING] = token_hash(named.token)
            cluster.start(1)
            holders = old.admin, old.app, old.gone, cluster.admin()
            assert [it.at(cluster.url(1)).get("k").status for it in holders] == [401, 401, 401, 200]


def test_dev_opens_a_backup_that_has_tokens(old, tmp_path):
    output, port = tmp_path / "output", reserve_ports()
    with running(output, "dev", "--restore", old.backup, "--new-tokens", "--port", port):
        eventually(lambda: "Ready" in output.read_text())
        [secret] = [word for word in output.read_text().split() if word.startswith("kv_")]
        url = f"http://127.0.0.1:{port}"
        assert (Http(url).get("k").status, Holder(url, secret).get("k").status) == (401, 200)
