"""A variable that was left set must never cost data."""

import click
import pytest
from click.testing import CliRunner

from kvstore.cli import main
from kvstore.cli.options import option


@pytest.mark.parametrize(
    ("variable", "command"),
    [
        ("PREFIX=app/", "delete"),
        ("START=a", "delete --end z"),
        ("END=z", "delete --start a"),
        ("ALL=1", "delete --prefix="),
        ("ALL=true", "session delete s"),
        ("TTL=30", "put app/a new"),
        ("TTL=30", "session put s k new"),
        ("LEASE=7", "put app/a new"),
        ("KEEP_TTL=1", "put app/a new"),
        ("OVERWRITE=1", "import -"),
        ("SKIP_LEASED=1", "import -"),
        ("YES=1", "revert --prefix app/ --to 1"),
        ("PREFIX=app/", "revert --to 1 --yes"),
        ("TO=1", "revert --prefix app/ --yes"),
        ("SHARED=1", "lock job true"),
    ],
)
def test_a_variable_that_widens_or_expires_is_refused_by_name(
    kv, db, monkeypatch, variable, command
):
    revision = db.put("app/a", "old")
    name, value = f"KVSTORE_{variable}".split("=")
    monkeypatch.setenv(name, value)
    assert f"{name} is set" in kv(command, stdin='{"key": "app/a", "value": 1}', exits=2)
    assert db.txn().revision == revision


def test_a_variable_cannot_rewind_a_restore(tmp_path):
    line = ["restore", str(tmp_path), "--data", str(tmp_path / "new")]
    result = CliRunner().invoke(main, line, env={"KVSTORE_AT": "1"})
    assert (result.exit_code, "KVSTORE_AT is set" in result.stderr) == (2, True)


def test_a_new_flag_starts_out_closed():
    command = click.command("put")(option("--force", is_flag=True)(lambda force: None))
    assert "KVSTORE_FORCE is set" in CliRunner().invoke(command, env={"KVSTORE_FORCE": "1"}).stderr


def test_a_variable_that_has_no_effect_is_let_be(kv, db, monkeypatch):
    db.put("app/a", 1), db.put("tmp/a", 1)
    monkeypatch.setenv("KVSTORE_PREFIX", "app/")
    monkeypatch.setenv("KVSTORE_ALL", "false")
    assert kv("delete", "--prefix", "tmp/") == b"1\n"
    assert b"app/a" in kv("export")


def test_variables_that_guard_still_do(kv, db, monkeypatch):
    revision = db.put("a", "old")
    monkeypatch.setenv("KVSTORE_DRY_RUN", "1")
    monkeypatch.setenv("KVSTORE_IF_REVISION", "0")
    assert b"Dry run" in kv("import", "-", stdin='{"key": "b", "value": 1}')
    kv("put", "a", "new", exits=3)
    kv("delete", "a", exits=3)
    assert db.txn().revision == revision
