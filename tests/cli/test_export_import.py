"""`kvstore export` and `kvstore import`."""

import json
import time
from base64 import b64encode
from contextlib import closing

import pytest
from msgspec import Raw

from kvstore.api.errors import ConditionFailed, InvalidRequest, OutcomeUnknown, Unavailable
from kvstore.api.limits import MIB, OPERATIONS_MAX
from kvstore.cli.importing.loading import Loader
from kvstore.cli.importing.staging import Staging


def contents(db):
    return {entry.key: (entry.raw, entry.type) for entry in db.list()}


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def pairs(**values):
    return lines(*({"key": key, "value": value} for key, value in values.items()))


def b64(data):
    return b64encode(data).decode()


def etcd(*items, **fields):
    reply = {"header": {"revision": 9}, "kvs": items, "count": len(items)} | fields
    return json.dumps(reply, indent=1).encode()


def consul(*items):
    return json.dumps([{"flags": 0} | item for item in items], indent="\t").encode()


@pytest.fixture
def load(kv):
    """Imports from standard input, and returns the counts that are not 0."""

    def load(data, *flags):
        counts = json.loads(kv("import", "-", "--json", *flags, stdin=data))
        return {name: count for name, count in counts.items() if count}

    return load


def test_an_export_comes_back_exactly_and_a_second_import_changes_nothing(kv, db, tmp_path):
    db.put("text", "a\r\n\u2028\0"), db.put("empty", ""), db.put(b"\xff" * 511, b"\xfe")
    db.put("no bytes", b""), db.put("string", Raw(b'"\\u0061"')), db.put("null", None)
    db.put("numbers", Raw(b"[1e400,  0.10000000000000000001, 123456789012345678901234567890]"))
    db.put("pretty", Raw(b'{\r\n  "a": 1.0\n}'))
    before, file = contents(db), tmp_path / "all.jsonl"
    kv("export", str(file))
    assert file.read_bytes() == kv("export") and len(file.read_bytes().splitlines()) == 8

    db.delete(all=True)
    assert kv("import", str(file)) == b"8 created\n"
    assert contents(db) == before
    revision = db.txn().revision
    assert kv("import", str(file), "--overwrite") == b"0 created, 8 unchanged\n"
    assert db.txn().revision == revision


def test_an_edit_to_an_exported_value_wins_over_its_old_layout(kv, db, load):
    db.put("a/pretty", Raw(b"[\n1]")), db.put("b", "outside")
    edited = json.loads(kv("export", "--prefix", "a/")) | {"value": [2]}
    assert load(lines(edited), "--overwrite") == {"replaced": 1}
    assert db.get("a/pretty") == [2]


def test_a_failed_export_leaves_the_old_file(kv, db, tmp_path):
    (file := tmp_path / "old").write_text("old")
    kv("export", "--prefix", "p" * 5000, str(file), exits=2)
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "old"
    assert "cannot write" in kv("export", str(tmp_path / "no" / "folder"), exits=6)


@pytest.mark.parametrize(
    "data",
    [
        lines({"key": "é", "value": "1"}, {"key": "b", "value_base64": "/w=="}) + pairs(c=""),
        etcd(
            {"key": b64("é".encode()), "value": "MQ==", "mod_revision": 2},
            {"key": "Yg==", "value": "/w=="},
            {"key": "Yw=="},
        ),
        consul(
            {"key": "é", "value": "MQ=="}, {"key": "b", "value": "/w=="}, {"key": "c", "value": ""}
        ),
    ],
    ids=["jsonl", "etcd", "consul"],
)
def test_each_format_reads_the_same_clean_or_from_windows(db, load, data):
    assert load(b"\xef\xbb\xbf\r\n" + data.replace(b"\n", b"\r\n \r\n")) == {"created": 3}
    assert contents(db) == {"é": (b"1", "text"), "b": (b"\xff", "bytes"), "c": (b"", "text")}
    assert load(data) == {"unchanged": 3}


def test_a_consul_seed_file_may_leave_out_all_that_consul_lets_it(db, load):
    items = [
        {"key": "plain", "value": "MQ=="},
        {"key": "folder/"},
        {"key": "null", "flags": None, "value": None},
        {"Key": "capitals", "Flags": 0, "Value": "Mg==", "ModifyIndex": 7},
        {"key": "wrapped", "value": "YWJj\r\nZGVm\n"},
    ]
    assert load(json.dumps(items).encode()) == {"created": 5}
    assert [entry.value for entry in db.list()] == ["2", "", "", "1", "abcdef"]


GOOD = pairs(a=1) + b"\n"
ITEM = {"key": "YQ==", "value": "MQ=="}
FAULTS = {
    "line 3: the key is 4,098 bytes": GOOD + lines({"key": "é" * 2049, "value": 1}),
    "line 4: 'a' is repeated from line 1": GOOD + pairs(b=1, a=1),
    "line 3: 'b' has a lease": GOOD + lines({"key": "b", "value": 1, "lease": "7"}),
    "line 3: give exactly one of value": GOOD + lines({"key": "b"}),
    "line 3: Object contains unknown field `tll`": GOOD + lines({"key": "b", "tll": 1}),
    "line 3: expires is more": GOOD + lines({"key": "b", "value": 1, "expires": 1e14}),
    "line 3: it is not UTF-8": GOOD + b'{"key": "\xe9", "value": 1}',
    "nested more than 128 deep": GOOD
    + b'{"key": "b", "value": %b}' % (b"[" * 100_000 + b"]" * 100_000),
    "line 3: Input data was truncated": GOOD + b'{"key": "b", "val',
    "item 2: 'b' has a lease": etcd(ITEM, {"key": "Yg==", "lease": 7587 << 50}),
    "has 1 of etcd's 5 keys": etcd(ITEM, count=5, more=True),
    "has 0 of etcd's 5 keys": b'{"header": {"revision": 9}, "count": 5}',
    'says "more"': etcd(ITEM, more=True),
    "without --keys-only": etcd({"key": "YQ==", "version": 1}, {"key": "Yg==", "version": 3}),
    "no key in the file has a value": etcd({"key": "YQ==", "value": ""}),
    "item 2: Invalid base64": consul({"key": "a", "value": ""}, {"key": "b", "value": "?"}),
    "item 1: it has 'text' but no `value`": b'[{"key": "a", "text": "hello"}]',
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_fault_is_named_and_nothing_is_written(kv, db, complaint):
    error = kv("import", "-", stdin=FAULTS[complaint], exits=2)
    assert complaint in error and error.count("\n") == 1
    assert db.count() == 0


def test_a_listing_without_values_blanks_nothing(kv, db):
    db.put("a", "text"), db.put("b", {"json": 1}), db.put("c", b"\xff")
    before = contents(db)
    for data in (etcd({"key": "YQ=="}), *kv("list", "--keys-only", "--json").splitlines()):
        assert "value" in kv("import", "-", "--overwrite", stdin=data, exits=2)
    assert contents(db) == before


def test_a_different_value_is_replaced_only_with_overwrite(kv, db, load):
    db.put("same", 1), db.put("type", "1"), db.put("value", 2), db.put("watch", 1, ttl=500)
    before, data = contents(db), pairs(new=1, same=1, type=1, value=1, watch=1)
    assert "line 3: 'type' is different in the store (and 2 more)" in kv(
        "import", "-", stdin=data, exits=3
    )
    counts = {"created": 1, "replaced": 3, "unchanged": 1}
    assert load(data, "--overwrite", "--dry-run") == counts and contents(db) == before
    assert load(data, "--overwrite") == counts
    assert [(it.value, it.expires) for it in db.list()] == [(1, None)] * 5
    assert db.entry("same").version == 1


def test_expiry_is_kept_and_dead_or_leased_keys_are_left_out(db, load):
    expires = time.time() + 5000
    data = lines(
        {"key": "live", "value": 1, "expires": expires},
        {"key": "dead", "value": 1, "expires": 1000},
        {"key": "owned", "value": 1, "lease": "7"},
    )
    assert load(data, "--skip-leased") == {"created": 1, "expired": 1, "leased": 1}
    assert [it.expires for it in db.list()] == [pytest.approx(expires, abs=60)]
    assert load(data, "--skip-leased")["unchanged"] == 1


def test_a_file_too_large_for_one_request_is_split(db, load):
    many = {f"k{number}": number for number in range(OPERATIONS_MAX + 1)}
    escaped = "\1" * (3 * MIB)
    assert load(pairs(**many, k5x=escaped)) == {"created": OPERATIONS_MAX + 2}
    assert db.count() == OPERATIONS_MAX + 2 and db.get("k5x") == escaped


@pytest.mark.parametrize("order", [b"abcde", b"bcdea", b"acdbe", b"edcba"])
def test_rows_come_back_sorted_wherever_their_order_breaks(order):
    rows = [(number, bytes([key]), bytes(MIB // 3), 0, None) for number, key in enumerate(order)]
    with closing(Staging()) as staging:
        staging.fill(iter(rows), "line")
        a, b, c, d, e = sorted(rows, key=lambda row: row[1])
        assert list(staging.batches()) == [[a, b], [c, d], [e]] and staging.count == 5
    with closing(Staging()) as staging, pytest.raises(InvalidRequest, match="repeated from line 4"):
        staging.fill(iter([*rows, (5, *rows[4][1:])]), "line")


def batch(*keys):
    return [(number, key, b"ours", 0, None) for number, key in enumerate(keys, 1)]


def ignore(amount):
    pass


@pytest.mark.parametrize("vacant", [True, False])
def test_a_value_written_after_the_comparison_is_never_replaced(db, vacant):
    if not vacant:
        db.put("b", "a neighbour")
    load, batches = Loader(db, False, "line"), [batch(b"a", b"c")]
    load.compare(batches, ignore)
    db.put("c", "theirs")
    with pytest.raises(ConditionFailed, match="line 2: 'c' is different"):
        load.write(batches, ignore)
    assert db.get("c") == "theirs"


def test_a_neighbour_or_an_equal_value_written_meanwhile_does_not_stop_it(db):
    load, batches = Loader(db, False, "line"), [batch(b"a", b"c")]
    load.compare(batches, ignore)
    db.put("b", "a neighbour"), db.put("c", "ours")
    load.write(batches, ignore)
    assert db.get("a") == "ours" and db.entry("c").version == 1


def test_an_outage_part_way_does_not_claim_that_nothing_changed(db):
    class Flaky:
        list = db.list

        def txn(self, *, if_, then):
            if if_[0]["start"] == b"b":
                raise Unavailable("no majority")
            return db.txn(if_=if_, then=then)

    load, batches = Loader(Flaky(), False, "line"), [batch(b"a"), batch(b"b")]
    load.compare(batches, ignore)
    with pytest.raises(OutcomeUnknown, match="written so far: 1;"):
        load.write(batches, ignore)
