"""`kvstore revert`."""

import os
import pty
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from msgspec import Raw

from kvstore.cli.commands.revert import moment
from tests.client.harness import PATIENCE_S


def contents(db):
    return {entry.key: (entry.raw, entry.type, entry.expires) for entry in db.list()}


def test_it_restores_exact_values_and_skips_keys_that_expire(kv, db):
    db.put("c/json", Raw(b"0.10000000000000000001")), db.put(b"c/\xff", b"bytes")
    db.put("c/same", "1"), db.put("c/type", "1"), db.put("c/permanent", "1")
    good = contents(db)
    target = str(db.put("c/dead", "owner", ttl=500))
    db.delete("c/dead"), db.delete(b"c/\xff"), db.put("c/json", 2), db.put("c/type", 1)
    db.put("c/new", "3"), db.put("c/permanent", "1", ttl=500)
    db.put("c/live", "owner", ttl=500), db.put("outside", "4")
    bad, revert = contents(db), ["revert", "--prefix", "c/", "--to", target]

    assert kv(*revert, "--dry-run").splitlines() == [
        b"skip\tc/dead\t\towner",
        b"restore\tc/json\t2\t0.10000000000000000001",
        b"skip\tc/live\towner\t",
        b"delete\tc/new\t3\t",
        b"restore\tc/permanent\t1\t1",
        b"restore\tc/type\t1\t1",
        b"restore\tc/\xff\t\tbytes",
    ]
    assert "--yes" in kv(*revert, exits=2)
    assert contents(db) == bad

    before = db.txn().revision
    kv(*revert, "--yes", "--json")
    assert contents(db) == good | {key: bad[key] for key in ("c/live", "outside")}
    assert db.txn().revision == before + 1


def test_it_goes_back_to_a_time(kv, db):
    db.put("t/k", "good")
    time.sleep(0.02)
    then = datetime.now(UTC).isoformat()
    time.sleep(0.02)
    db.put("t/k", "bad")
    kv("revert", "--prefix", "t/", "--to", then, "--yes")
    assert db.get("t/k") == "good"


@pytest.mark.parametrize(
    ("answer", "meanwhile", "code", "value"),
    [(b"y\n", "other", 0, "good"), (b"y\n", "a/new", 3, "bad"), (b"n\n", "other", 1, "bad")],
)
def test_it_asks_and_then_needs_the_prefix_unchanged(node, db, answer, meanwhile, code, value):
    target = str(db.put("a/k", "good"))
    db.put("a/k", "bad")
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "kvstore", "revert", "--url", node.url(1), "--prefix", "a/"]
    with subprocess.Popen([*line, "--to", target], stdin=theirs, stdout=subprocess.PIPE) as process:
        shown = process.stdout.readline()
        db.put(meanwhile, 1)
        os.write(ours, answer)
        assert process.wait(PATIENCE_S) == code
    os.close(ours), os.close(theirs)
    assert (shown, db.get("a/k")) == (b"restore\ta/k\tbad\tgood\n", value)


@pytest.fixture
def central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_a_moment_has_one_meaning_or_is_refused(central_europe):
    assert repr(moment("20200101")) == "20200101"
    assert moment("2020-01-01 01:00") == moment("2020-01-01T00:00Z") == moment("@1577836800")
    assert time.time() - 600 <= moment("10m") <= time.time() - 600
    for text in ("2020-10-25 02:30", "2020-03-29 02:30", "2999-01-01", "14:05", "@nan", "-1", ""):
        with pytest.raises(ValueError):
            moment(text)
