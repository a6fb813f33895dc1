"""`kvstore revert`."""

import os
import pty
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from msgspec import Raw

from kvstore.cli.moments import moment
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


def test_one_key_goes_back_by_itself(kv, db):
    first = db.put("k", "first")
    db.put("k", "second"), db.put("k2", "stays"), db.delete("k")
    assert kv("revert k --yes") == b"restore\tk\t\tsecond\n"
    kv(f"revert k --yes --to {first}")
    assert (db.get("k"), db.get("k2")) == ("first", "stays")
    kv("revert never-written --yes", exits=1)
    for line in "", "k --prefix k --to 1", "--prefix k", "k --to 1 --only 1", "--only 1 --from f":
        kv(f"revert --yes {line}", exits=2)


def test_one_transaction_is_undone_unless_its_own_keys_have_changed(kv, db):
    db.put("changed", "old"), db.put("deleted", "old")
    writes = [{"op": "put", "key": key, "value": "bad"} for key in ("changed", "created")]
    bad = db.txn(then=[*writes, {"op": "delete", "key": "deleted"}]).revision
    db.put("other", "later")
    kv(f"revert --yes --only {bad}")
    good = {"changed": "old", "deleted": "old", "other": "later"}
    assert {entry.key: entry.value for entry in db.list()} == good

    db.delete("other")
    deleted = db.txn().revision
    db.put("other", "again"), db.delete("other")
    assert "'other' changed again" in kv(f"revert --dry-run --only {deleted}", exits=3)
    assert "ahead" in kv(f"revert --yes --only {deleted + 100}", exits=2)
