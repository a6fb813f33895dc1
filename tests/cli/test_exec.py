"""`kvstore exec`."""

import subprocess

import pytest

from kvstore.api.errors import InvalidRequest
from kvstore.cli.jobs.environment import to_variables
from tests.cli.terminal import KVSTORE
from tests.client.harness import PATIENCE_S


def start(node, *arguments):
    line = [*KVSTORE, "exec", "--url", node.url(1), "--prefix", "app/", *arguments]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def test_the_program_gets_the_keys_and_gives_its_exit_code(node, db):
    db.put("app/db/max-size", {"a": 1}), db.put("app/raw", b"\xff\n"), db.put("apple", 1)
    with start(node, "sh", "-c", 'printf %s "$DB_MAX_SIZE $RAW"; exit 42') as program:
        assert program.communicate(timeout=PATIENCE_S) == (b'{"a":1} \xff\n', b"")
    assert program.returncode == 42


def test_every_key_that_will_not_do_is_named(kv, db):
    values = {b"p/a-b": b"", b"p/A/b": b"", b"p/1st": b"", b"p/": b"", b"p/nul": b"\0"}
    values |= {b"p/x=y": b"", b"p/long": b"x" * (128 << 10)}
    with pytest.raises(InvalidRequest) as refusal:
        to_variables(b"p/", values | {b"p/fine": b""})
    assert [key for key in values if repr(key.decode()) not in refusal.value.message] == []
    assert "fine" not in refusal.value.message
    db.put("p/two words", 1)
    assert "'p/two words'" in kv("exec", "--prefix", "p/", "--restart", "--", "true", exits=2)


def test_a_change_restarts_the_program_unless_it_is_bad(node, db):
    db.put("app/a", "1"), db.put("app/pythonhome", "/meant for the program alone")
    script = 'sleep 600 & trap "echo stopped; exit 3" TERM; echo "$A,$B"; wait'
    with start(node, "--restart", "--", "sh", "-c", script) as runner:
        try:
            assert runner.stdout.readline() == b"1,\n"
            db.put("app/a", "1"), db.put("app/A", "collides")
            assert b"'app/A' and 'app/a'" in runner.stderr.readline()
            db.txn(
                then=[{"op": "delete", "key": "app/a"}, {"op": "put", "key": "app/b", "value": 2}]
            )
            assert [runner.stdout.readline() for _ in range(2)] == [b"stopped\n", b"collides,2\n"]
        finally:
            runner.terminate()
        assert (runner.wait(PATIENCE_S), runner.stdout.read()) == (3, b"stopped\n")
