"""`kvstore init`, and `serve --settings` on what it makes. Nothing here listens."""

import os
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

from kvstore.api.addresses import Address
from kvstore.api.secrets import token_hash
from kvstore.cli import main
from kvstore.server import serve
from kvstore.setup import directory
from kvstore.setup.authority import hosts_of


def kvstore(*arguments, **variables):
    result = CliRunner().invoke(main, [str(it) for it in arguments], env=variables)
    assert isinstance(result.exception, SystemExit | None), result.exception
    return result


def files(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


@pytest.fixture
def root(tmp_path):
    hosts = "DB1.example", "10.0.0.2:8000", "[fd00::3]"
    assert kvstore("init", tmp_path / "c", *hosts, "--name", "db.example").exit_code == 0
    return tmp_path / "c"


@pytest.fixture
def load(root, monkeypatch):
    """Returns the checked settings that a node would run with."""
    monkeypatch.setattr(serve, "serve", (started := []).append)

    def load(node, *flags, **variables):
        file = root / f"node{node}" / "settings.env"
        result = kvstore("serve", "--settings", file, *flags, **variables)
        assert result.exit_code == 0, result.output
        started[-1].check()
        return started.pop()

    return load


def test_each_node_gets_settings_that_it_accepts(root, load):
    peers = [Address("db1.example", 7500), Address("10.0.0.2", 8100), Address("fd00::3", 7500)]
    urls = ["https://db1.example:7400", "https://10.0.0.2:8000", "https://[fd00::3]:7400"]
    token = (root / "admin.token").read_text().strip()
    for node, url in enumerate(urls, 1):
        settings = load(node)
        assert (settings.id, settings.url) == (node, url)
        assert settings.peers == dict(enumerate(peers, 1))
        assert settings.data == root / f"node{node}" / "data"
        assert settings.admin_token_hash == token_hash(token)
        names = {peers[node - 1].host, "db.example"}
        assert names <= set(hosts_of(settings.tls_cert.read_bytes()))
        assert names <= {*settings.host_names, *settings.allowed_hosts}
    assert [name for name, data in files(root).items() if token.encode() in data] == ["admin.token"]


def test_secrets_are_private_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        kvstore("init", tmp_path, "db1")
    finally:
        os.umask(before)
    private = {name for name in files(tmp_path) if not (tmp_path / name).stat().st_mode & 0o077}
    assert private == {"ca-key.pem", "admin.token", "node1/key.pem"}


def test_nothing_is_overwritten_but_renewed_certificates(root, load):
    before, expires = files(root), load(1).certificates.current.expires
    assert "is not empty" in kvstore("init", root, "db1").output
    assert kvstore("init", root, "--add", "db4").exit_code == 0
    added = files(root)
    assert before.items() < added.items()
    joiner = load(4)
    assert (joiner.join, joiner.own_peer) == ("https://[fd00::3]:7400", "db4:7500")
    assert "db.example" in joiner.allowed_hosts

    assert kvstore("init", root, "--renew", "--valid-for", "1000d").exit_code == 0
    changed = {name for name, data in files(root).items() - added.items()}
    assert changed == {f"node{node}/cert.pem" for node in (1, 2, 3, 4)}
    assert all(hosts_of(added[name]) == hosts_of(files(root)[name]) for name in changed)
    assert load(1).certificates.current.expires > expires


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "give the nodes' hosts"),
        (["db1", "--renew"], "give the nodes' hosts"),
        (["db1", "DB1"], "two nodes would use db1:7400"),
        (["db1", "db1:7500"], "two nodes would use db1:7500"),
        (["db1,db2"], "is not a host's name"),
        (["db1\nKVSTORE_INSECURE=1"], "is not a host's name"),
        (["https://db1:7400"], "is not a host's name"),
        (["0.0.0.0"], "is not a host's name"),
        (["10.0.0.256"], "is not a host's name"),
        (["fe80::1%a\nb"], "is not a host's name"),
        (["db1", "--name", "kvstore-node-2"], "stands for an id"),
        (["db1:65500"], "no port for peers"),
        (["db1", "--valid-for", "999999d"], "at most 3650d"),
        (["--renew"], "No such file"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(tmp_path, arguments, words):
    result = kvstore("init", tmp_path / "c", *arguments)
    assert result.exit_code and words in result.output
    assert not list(tmp_path.iterdir())


def test_a_flag_wins_over_a_variable_and_that_over_the_file(load):
    assert load(1, KVSTORE_DATA="variable").data == Path("variable")
    assert load(1, "--data", "flag", KVSTORE_DATA="variable").data == Path("flag")


def test_a_file_as_people_save_it_reads_like_a_clean_one(root, load):
    file, clean = root / "node1" / "settings.env", load(1)
    lines = file.read_text().replace("=data", ' = "data"  # Here.').splitlines()
    lines += ["# A comment", "KVSTORE_JOIN=", "KVSTORE_INSECURE=false"]
    file.write_bytes(("\ufeff" + " \r\n\r\n".join(lines)).encode())
    assert load(1) == clean


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"KVSTORE_ID=1\n\n\nkv_secret\n", "line 4: expected NAME=value"),
        (b"KVSTORE_LISEN=db1:1\n", "try KVSTORE_LISTEN"),
        (b"KVSTORE_ID=one\n", "KVSTORE_ID"),
        (b"KVSTORE_ADMIN_TOKEN_HASH=kv_secret\n", "and not the token"),
        ("KVSTORE_ID=1\n".encode("utf-16"), "save it as UTF-8"),
        (b"\n", "holds no settings"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(root, load, content, words):
    (file := root / "bad.env").write_bytes(content)
    result = kvstore("serve", "--settings", file)
    assert result.exit_code == 2 and words in result.output and "kv_secret" not in result.output


def test_an_interrupted_init_leaves_nothing(tmp_path, monkeypatch):
    syncs = iter(range(4))

    def fsync(_):
        if next(syncs, None) is None:
            raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", fsync)
    with pytest.raises(KeyboardInterrupt):
        directory.create(tmp_path / "new", [Address("db1", 7400)], [], timedelta(days=1))
    assert not list(tmp_path.iterdir())
