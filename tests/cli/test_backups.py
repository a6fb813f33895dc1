"""`kvstore backup`, `verify`, `restore` and `dev --restore`."""

import io
import json
import os
import pty
import re
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from random import Random

import msgspec
import pytest
from click.testing import CliRunner
from pyrage import x25519

from kvstore import Client
from kvstore.backup.file import Kind, Packer, verify
from kvstore.cli import main
from tests.cli.test_commands import KVSTORE, running
from tests.ports import reserve_ports
from tests.wire import PATIENCE_S, eventually


def run(*line, exits=0, stdin=None):
    result = CliRunner().invoke(main, list(map(str, line)), stdin, catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result


@pytest.fixture(scope="module")
def saved(node, tmp_path_factory):
    """A backup in which `door` was open at the first of two revisions, and shut at the second."""
    db, file = node.client(), tmp_path_factory.mktemp("saved") / "backup"
    db.delete(all=True)  # So that no key of an earlier test expires meanwhile.
    opened, shut = db.put("door", "open"), db.put("door", "shut")
    assert f"Saved revision {shut} " in run("backup", file, "--url", node.url(1)).stdout
    return file, opened, shut


@contextmanager
def sending(body, stalled=None):
    """The URL of a server that answers one request with this body, and hangs up or stalls."""
    done = threading.Event()

    def answer():
        with server.accept()[0] as link:
            link.recv(4096)
            link.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + body)
            if stalled:
                stalled.set()
                done.wait(PATIENCE_S)

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE_S)
        (thread := threading.Thread(target=answer)).start()
        try:
            yield f"http://127.0.0.1:{server.getsockname()[1]}"
        finally:
            done.set()
            thread.join()


def test_verify_shows_the_manifest_and_what_at_can_reach(saved, node):
    file, _, shut = saved
    shown = run("verify", file).stdout
    assert node.status(1)["cluster"] in shown and f"revisions 0 to {shut}\n" in shown
    assert json.loads(run("verify", file, "--json").stdout)["revision"] == shut


def test_backup_moves_on_from_a_node_that_is_down_or_stops_half_way(saved, node, tmp_path):
    with socket.socket() as down, sending(saved[0].read_bytes()[:-20]) as broken:
        down.bind(("127.0.0.1", 0))
        urls = f"http://127.0.0.1:{down.getsockname()[1]},{broken},{node.url(1)}"
        reported = run("backup", tmp_path / "b", "--url", urls, "--json").stdout
    assert reported == run("verify", tmp_path / "b", "--json").stdout
    assert os.listdir(tmp_path) == ["b"]


def test_a_failed_backup_keeps_the_last_one(saved, tmp_path):
    (file := tmp_path / "b").write_bytes(b"yesterday's")
    with sending(saved[0].read_bytes()[:-20]) as url:
        assert "cut short" in run("backup", file, "--url", url, exits=4).stderr
    assert file.read_bytes() == b"yesterday's" and os.listdir(tmp_path) == ["b"]


def test_a_backup_that_is_terminated_leaves_nothing(saved, tmp_path):
    asked = threading.Event()
    with sending(saved[0].read_bytes()[:-20], stalled=asked) as url:
        command = [*KVSTORE, "backup", tmp_path / "b", "--url", url, "--timeout", "1m"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            assert asked.wait(PATIENCE_S)
            assert os.listdir(tmp_path) and not (tmp_path / "b").exists()
            process.terminate()
    assert not os.listdir(tmp_path)


def test_backup_refuses_a_place_that_cannot_take_a_file(node, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert "regular file" in run("backup", pipe, "--url", node.url(1), exits=2).stderr
    assert "cannot write" in run("backup", tmp_path / "a/b", "--url", node.url(1), exits=6).stderr


def test_an_encrypted_backup_goes_through_pipes(saved, node, tmp_path):
    (key_file := tmp_path / "key").write_text(str(key := x25519.Identity.generate()))
    sent = run("backup", "-", "--encrypt-to", key.to_public(), "--url", node.url(1)).stdout_bytes
    assert sent.startswith(b"age-encryption.org/v1\n")
    assert "--identity" in run("verify", "-", stdin=sent, exits=6).stderr
    line = "restore", "-", "--identity", key_file, "--data", tmp_path / "data", "--json"
    assert "cut short" in run(*line, stdin=sent[:-1], exits=6).stderr
    assert json.loads(run(*line, stdin=sent).stdout)["old_revision"] >= saved[2]
    for line in (["backup", "-", "--encrypt-to", key], ["verify", "-", "--identity", key]):
        assert str(key) not in run(*line, exits=2).output


def test_a_pipe_that_has_had_part_of_one_backup_gets_no_other(saved, node):
    whole = saved[0].read_bytes()
    start = whole[: whole.index(b"\n") + 1]
    packer = Packer()
    frames = [packer.frame(Kind.MANIFEST, msgspec.json.encode(verify(io.BytesIO(whole))))]
    frames += [packer.frame(Kind.KEYS, Random(n).randbytes(1 << 20)) for n in range(4)]
    with sending(cut := start + b"".join(frames)) as broken:
        sent = run("backup", "-", "--url", f"{broken},{node.url(1)}", exits=4)
    assert "of no use" in sent.stderr and cut.startswith(sent.stdout_bytes)


def test_revert_takes_the_past_from_a_backup(node, tmp_path):
    db, file = node.client(), tmp_path / "b"
    values = {"r/text": "é", "r/json": {"n": 1.5}, b"r/\xff": b"\xfe", "r/same": 1}
    for key, value in values.items():
        revision = db.put(key, value)
    db.put("r/json", "changed before the backup")
    run("backup", file, "--url", node.url(1))
    db.txn(then=[{"op": "delete", "key": key} for key in ("r/text", b"r/\xff")])
    db.put("r/new", 1)
    line = "revert", "--prefix", "r/", "--url", node.url(1), "--json", "--to"
    preview = run(*line, revision, "--from", file, "--yes").stdout
    assert {entry.key: entry.value for entry in db.list("r/")} == values
    assert [json.loads(row)["action"] for row in preview.splitlines()].count("restore") == 3
    assert "ahead" in run(*line, revision + 2, "--from", file, "--yes", exits=6).stderr


def test_a_damaged_backup_is_refused_in_one_line_and_leaves_nothing(saved, tmp_path):
    whole, file = saved[0].read_bytes(), tmp_path / "b"
    for data in (whole[:-1], whole[:-40] + bytes([whole[-40] ^ 1]) + whole[-39:], b""):
        file.write_bytes(data)
        for line in (["verify", file], ["restore", file, "--data", tmp_path / "data"]):
            [complaint] = run(*line, exits=6).stderr.splitlines()
            assert complaint.startswith(f"Error: cannot use {file}: it is ")
    assert os.listdir(tmp_path) == ["b"]


@pytest.mark.parametrize(
    "source", ["http://127.0.0.1:1", "https://root:secret@127.0.0.1:1", "127.0.0.1:1", "[::1]:1"]
)
def test_an_endpoint_as_etcdctl_takes_it_is_told_the_right_form(source, tmp_path):
    said = run("restore", source, "--data", tmp_path / "data", exits=2).output
    assert "etcd://HOST:PORT" in said and "secret" not in said


def test_restore_takes_a_revision_or_a_time_and_says_what_to_run(saved, tmp_path):
    file, opened, shut = saved

    def restore(name, *flags, exits=0):
        return run("restore", file, "--data", tmp_path / name, *flags, exits=exits).output

    said = restore("a", "--id", 7, "--at", opened)
    assert f"revision {opened} " in said
    cluster = re.search(r"new cluster (\w{16})", said)[1]
    assert f"serve --id 7 --data {tmp_path / 'a'} --cluster {cluster}\n" in said
    assert f"KVSTORE_CLUSTER={cluster}\n" in said
    assert "--join" in said and "survivor" not in said
    assert json.loads(restore("b", "--at", "@1", "--json"))["old_revision"] == 0
    assert json.loads(restore("c", "--json"))["old_revision"] == shut
    assert "ahead" in restore("d", "--at", shut + 1, exits=6)
    assert "never overwrites" in restore("a", exits=6)


def test_restore_from_a_data_directory_needs_it_stopped_and_warns(saved, node, tmp_path):
    assert "stop it first" in run("restore", node.data(1), "--data", tmp_path / "a", exits=6).stderr
    run("restore", saved[0], "--data", tmp_path / "a")
    assert (
        "survivor may hold more" in run("restore", tmp_path / "a", "--data", tmp_path / "b").stderr
    )


def test_verify_needs_no_temporary_directory(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    before = os.listdir(saved[0].parent)
    assert "is whole" in run("verify", saved[0]).stdout
    assert os.listdir(saved[0].parent) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
@pytest.mark.parametrize("target", [".", "new/data"])
def test_root_restores_for_the_user_who_owns_the_place(saved, tmp_path, target):
    os.chown(tmp_path, 4321, 4322)
    run("restore", saved[0], "--data", tmp_path / target)
    assert {(it.stat().st_uid, it.stat().st_gid) for it in tmp_path.rglob("*")} == {(4321, 4322)}


def test_dev_opens_a_backup_in_a_copy_that_it_deletes(saved, tmp_path, monkeypatch):
    file, opened, _ = saved
    output, port = tmp_path / "output", reserve_ports()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with running(output, "dev", "--restore", file, "--at", opened, "--port", port) as dev:
        eventually(lambda: "Ready" in output.read_text())
        with Client(f"http://127.0.0.1:{port}", timeout=PATIENCE_S) as db:
            assert db.get("door") == "open"
    assert dev.returncode == 0 and os.listdir(tmp_path) == ["output"]


def test_dev_never_restores_beside_other_data(saved, tmp_path):
    (tmp_path / "node2").mkdir()
    line = "dev", "--port", reserve_ports(), "--data", tmp_path
    assert "never overwrites" in run(*line, "--restore", saved[0], exits=6).stderr
    assert "one node" in run(*line, "--restore", saved[0], "--nodes", 3, exits=2).stderr
    assert "--restore" in run(*line, "--at", 1, exits=2).stderr


def test_progress_is_shown_only_on_a_terminal(saved):
    assert not run("verify", saved[0]).stderr
    screen, terminal = pty.openpty()
    command, shown = [*KVSTORE, "verify", saved[0]], b""
    settings = {"PATH": os.environ["PATH"], "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=settings):
        os.close(terminal)
        with open(screen, "rb", 0) as reader, suppress(OSError):
            while piece := reader.read(4096):
                shown += piece
    assert b"Verifying" in shown
