"""A small slip does nothing large in silence, and the commands agree with each other."""

import os
import subprocess

import pytest
from click.testing import CliRunner

from kvstore.cli import main, options
from tests.cli.terminal import KVSTORE, on_terminal
from tests.client.harness import PATIENCE_S


@pytest.fixture
def app(db):
    db.batch([{"op": "put", "key": key, "value": 1} for key in ("app/a", "app/b/c", "apple")])


def test_a_terminal_is_asked_before_many_keys_are_deleted(node, db, app):
    code, shown = on_terminal(node.url(1), "delete", "--prefix", "app", typed="n\n")
    assert (code, db.count()) == (1, 3)
    assert "Delete 3 keys, from 'app/a' to 'apple'?" in shown
    assert on_terminal(node.url(1), "delete", "--prefix", "app/", typed="y\n")[0] == 0
    assert db.count() == 1


def test_a_dry_run_deletes_nothing_and_a_script_is_not_asked(kv, db, app):
    assert kv("delete --prefix app/ --dry-run") == b"app/a\napp/b/c\n"
    assert kv("delete apple --dry-run") == b"apple\n"
    kv("delete apple --dry-run --if-revision 0", exits=3)
    assert "--all" in kv("delete --prefix= --dry-run", exits=2)
    assert "only one" in kv("delete apple --prefix app/ --dry-run", exits=2)
    assert kv("delete --prefix app/") == b"2\n"


def test_an_export_to_a_file_that_is_named_like_a_prefix(
    node, kv, said, app, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    assert on_terminal(node.url(1), "export", "app", typed="n\n")[0] == 1
    assert "--prefix 'app/'" in kv("export app/", exits=2)
    assert not list(tmp_path.iterdir())
    assert "--prefix 'app'" in said("export app")
    assert "Note" not in (told := said("export dump"))
    assert "from the whole store, to the file 'dump'" in told


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("get app/", "`kvstore list`"),
        ("get --prefix app/", "`kvstore list PREFIX`"),
        ("history app/", "`kvstore log`"),
        ("delete app/*", "'app/', use `kvstore delete --prefix`"),
        ("revert app/ --to 1", "`kvstore revert --prefix`"),
        ("list app/*", "no wildcards"),
        ("set k v", "Did you mean 'put'?"),
        ("session set s k v", "Did you mean 'session put'?"),
        ("leases revoke 1", "Did you mean 'leases end'?"),
        ("lock list", "`kvstore locks`"),
        ("add --dry-run", "No such option"),
    ],
)
def test_a_command_says_what_may_have_been_meant(said, db, app, line, hint):
    assert hint in said(line)
    assert db.count() == 3


def test_a_watch_says_that_it_has_only_one_key(said, db):
    db.put("app/", 1)
    assert "only the one key 'app/'" in said("watch app/ --initial --limit 1")


def test_a_revision_in_place_of_an_age_is_spelled_out(said, db):
    revision = db.put("other", 1)
    db.put("app/a", 1)
    told = said(f"revert --prefix app/ --to {revision} --dry-run")
    assert "ago. None of these keys existed then" in told
    assert f"write --to {revision}m" in told
    assert "(delete 1)" in told


def test_flags_mean_the_same_wherever_they_are(node, kv, app, monkeypatch):
    monkeypatch.setenv("KVSTORE_PREFIX", "apple")
    assert kv("list --prefix app/ --count") == kv("list app/ --count") == b"2\n"
    assert kv("list --count --timeout 5") == b"3\n"
    assert kv("add", "--", "-k", "-2") == b"-2\n"
    for line in "--json get apple", "member --json list", "--timeout=1m30s session put s k v":
        done = CliRunner().invoke(main, ["--url", node.url(1), *line.split()])
        assert (done.exit_code, done.stdout[0]) == (0, "{" if "--json" in line else "1")


def test_a_duration_may_have_several_parts():
    assert options.duration("1h30m") == options.duration("1h 30m") == options.duration("90m")
    assert options.seconds("1d1s500ms") == 86_401.5
    for text in ("1h30", "30m1h", "1h1h", "1hm", "h", "0h0m", "1h-30m", ""):
        with pytest.raises(ValueError):
            options.duration(text)


def test_bash_completes_keys_and_quotes_them(node, db, app, tmp_path):
    for key in ("app/b/d", "app/$(x) y", "app/\x1b", "user:1"):
        db.put(key, 1)
    (program := tmp_path / "kvstore").write_text(f'#!/bin/sh\nexec {" ".join(KVSTORE)} "$@"\n')
    program.chmod(0o700)
    script = CliRunner().invoke(main, ["completion", "bash"]).stdout
    for typed in ("get app/", "delete --prefix app/b", "history user:"):
        line = f"kvstore --url {node.url(1)} {typed}"
        script += f"COMP_LINE='{line}' COMP_POINT={len(line)}; _kvstore_completion {program}\n"
        script += 'echo "${COMPREPLY[@]}"\n'
    done = subprocess.run(["bash", "-c", script], capture_output=True, timeout=PATIENCE_S)
    assert done.stdout.decode().splitlines() == [
        r"app/\$\(x\)\ y app/a app/b/",
        "app/b/c app/b/d",
        "1",
    ]


def test_completion_offers_nothing_if_the_cluster_cannot_be_asked():
    words = {"COMP_WORDS": "kvstore get --url nowhere a", "COMP_CWORD": "4"}
    variables = words | {"_KVSTORE_COMPLETE": "bash_complete"}
    done = CliRunner().invoke(main, env=variables, prog_name="kvstore")
    assert (done.exit_code, done.output.strip()) == (0, "")


def test_a_list_of_nothing_says_so_on_a_terminal_only(node, kv):
    assert kv("list", "nothing/") == b""
    _, shown = on_terminal(node.url(1), "list", "nothing/")
    assert "revision" in shown and "(none)" in shown
