"""The commands that talk to a cluster."""

import json
import os
import pty
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from kvstore.cli import main
from tests.client.harness import PATIENCE_S, Proxy, dead_url, deliver, lose_reply

TRANSFER = """{"if": [{"key": "a", "at_least": 10}],
 "then": [{"op": "add", "key": "a", "by": -10},
          {"op": "put", "key": "é", "value": 0.10000000000000000001}]}
"""


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    command, shown = [sys.executable, "-m", "kvstore", *arguments], b""
    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"COLUMNS": "120"}) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen, suppress(OSError):
            while more := screen.read(4096):
                shown += more
        assert process.wait(PATIENCE_S) == 0
    return shown.decode()


def test_a_value_passes_through_pipes_byte_for_byte(kv, db):
    for value, kind in ((b"two\r\nlines\n", "text"), (b"\xff\0\x1b[2J", "bytes"), (b"", "text")):
        revision = int(kv("put", "k", stdin=value))
        assert kv("get", "k") == value
        assert (db.entry("k").type, db.entry("k").revision) == (kind, revision)


def test_json_stays_exact_and_on_one_line(kv):
    kv("put", "k", "--type", "json", "[1e400,\n 0.10000000000000000001]")
    line = kv("get", "k", "--json")
    assert b"[1e400,0.10000000000000000001]" in line and line.count(b"\n") == 1
    assert kv("list", "--json") == line
    assert "not JSON" in kv("put", "k", "--type", "json", "{oops", exits=2)


def test_a_list_in_a_pipe_has_a_line_for_each_key(kv, db):
    for key, value in {"a/1": "x\ty\n", "a/2": 2, b"b\xff": None}.items():
        db.put(key, value)
    assert kv("list", "a/") == b"a/1\tx\\ty\\n\na/2\t2\n"
    assert kv("list", "--keys-only", "--reverse", "--limit", "2") == b"b\xff\na/2\n"
    assert kv("list", "--count", "--start", "a/2") == b"2\n"
    assert json.loads(kv("list", "b", "--json"))["key_base64"] == "Yv8="
    assert json.loads(kv("list", "b", "--json"))["value"] is None


def test_counting_and_deleting(kv):
    assert [kv("add", "n"), kv("add", "n", "-5", "--json")] == [b"1\n", b'{"value":-4}\n']
    assert "give a KEY" in kv("delete", exits=2)
    assert "all" in kv("delete", "--prefix", "", exits=2)
    assert [kv("delete", "n"), kv("delete", "n")] == [b"1\n", b"0\n"]


def test_exit_codes_say_what_happened(kv, node):
    kv("put", "k", "text")
    kv("get", "missing", exits=1)
    kv("add", "k", exits=2)
    kv("get", "k", url="localhost", exits=2)
    kv("put", "k", "again", "--if-revision", "0", exits=3)
    kv("txn", stdin='{"if": [{"key": "k", "exists": false}], "else": []}', exits=3)
    with dead_url() as dead:
        complaint = kv("get", "k", "--timeout", "5m", url=dead, exits=4)
        assert dead in complaint and complaint.count("\n") == 1
        assert kv("get", "k", url=f"{dead},{node.url(1)}") == b"text"
    with closing(Proxy(node.url(1))) as proxy:
        proxy.script, proxy.then = [deliver], lose_reply
        kv("add", "n", "--timeout", "1s", url=proxy.url, exits=5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_transaction_file_reads_the_same_however_it_was_saved(kv, db, tmp_path, encoding):
    (file := tmp_path / "txn.json").write_text(f"\n{TRANSFER}\n\n", encoding, newline="\r\n")
    db.put("a", 15)
    assert json.loads(kv("txn", str(file)))["results"] == [{"value": 5}, {}]
    assert kv("get", "é") == b"0.10000000000000000001"
    kv("txn", str(file), exits=3)


def test_a_bad_transaction_file_is_told_why(kv):
    assert "empty" in kv("txn", stdin="\r\n", exits=2)
    assert "`than`" in kv("txn", stdin='{"than": []}', exits=2)
    assert "save it as UTF-8" in kv("txn", stdin=TRANSFER.encode("cp1252"), exits=2)


def test_status_names_the_primary(kv, node):
    assert kv("status").split(b"\t")[:3] == [b"1", b"primary", node.url(1).encode()]
    assert json.loads(kv("status", "--json"))["primary"] == 1


def test_status_shows_each_clock_in_milliseconds(kv, db, monkeypatch):
    view = db.status()
    [member] = view["members"]
    member |= {"clock_offset": -1.5, "clock_uncertainty": 0.00025}
    view["members"] += [member | {"clock_uncertainty": None}, member | {"reachable": False}]
    monkeypatch.setattr(type(db), "status", lambda _: view)
    clocks = [line.split(b"\t")[5:] for line in kv("status").splitlines()]
    assert clocks == [[b"-1500.000ms", b"0.250ms"], [b"-1500.000ms", b"-"], [b"-", b"-"]]


def test_a_terminal_gets_tables_in_which_text_stays_text(node, db):
    db.put("[red]k", "[/b] :smile: \x1b]0;title\x07 \x9b")
    for command in (["list"], ["get", "[red]k"]):
        shown = on_a_terminal(*command, "--url", node.url(1))
        assert r"[/b] :smile: \x1b]0;title\x07 \x9b" in shown
        assert ("[red]k" in shown and "revision" in shown) == (command == ["list"])


def test_the_default_nodes_are_those_of_serve_and_then_dev():
    [flag] = [flag for flag in main.commands["get"].params if flag.name == "url"]
    assert flag.default.split(",") == [f"http://127.0.0.1:{port}" for port in range(7400, 7404)]
    assert flag.envvar == "KVSTORE_URL"
