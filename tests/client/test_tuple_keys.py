"""Tuples as keys: their encoding, and every call that takes one."""

import re
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from enum import Enum
from urllib.request import urlopen
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvstore import InvalidRequest, pack_key, unpack_key
from tests.manual.pages import ROOT

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

ZONES = st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=45)), timezone(-timedelta(0, 1))])
INTEGERS = st.integers() | st.builds(
    lambda sign, digits, offset: sign * 10**digits + offset,
    st.sampled_from([1, -1]),
    st.integers(0, 120),
    st.integers(-1, 1),
)
TIMES = st.datetimes(datetime(1, 1, 2), datetime(9999, 12, 30), timezones=ZONES)
ORDERED = [INTEGERS, TIMES, st.dates(), st.uuids(), st.binary(max_size=4), st.booleans()]
LOOKALIKES = st.sampled_from(["", ".", "..", ",", "/", "~2F", "%2F", "42", "i:b42", ":null"])
PARTS = st.one_of(*ORDERED, st.none(), st.text(max_size=6), LOOKALIKES)
TUPLES = st.lists(PARTS, max_size=4).map(tuple)


def test_the_guide_gives_the_true_encoding():
    guide = (ROOT / "docs/guides/applications.md").read_text("utf-8")
    examples = re.findall(r"^\|[^|]*\| `(.*?)` \| `(.*?)` \|", guide, re.MULTILINE)
    names = {"UTC": UTC, "UUID": UUID, "date": date, "datetime": datetime}
    assert len(examples) == 12
    assert [(part, pack_key((eval(part, names),))) for part, _ in examples] == examples


@seeded
@given(st.lists(TUPLES, max_size=8))
def test_a_tuple_comes_back_from_its_key_so_no_two_collide(tuples):
    for parts in tuples:
        back = unpack_key(key := pack_key(parts))
        assert back == parts and list(map(type, back)) == list(map(type, parts))
        assert re.fullmatch(r"[A-Za-z0-9_.@~:,/-]*", key)
        assert key.count("/") == max(len(parts) - 1, 0)
        assert not parts or {"", ".", ".."}.isdisjoint(key.split("/"))


@seeded
@given(st.data())
def test_keys_sort_as_their_tuples_do(data):
    columns = data.draw(st.lists(st.sampled_from([*ORDERED, st.text("09AZaz_")]), max_size=3))
    rows = data.draw(st.lists(st.tuples(*columns), max_size=8))
    tuples = [row[:length] for row in rows for length in range(len(row) + 1)]
    assert sorted(tuples, key=pack_key) == sorted(tuples)


def test_integers_keep_their_order_wherever_their_length_changes():
    sizes = [10**digits + offset for digits in [*range(130), 999, 1000] for offset in (-1, 0, 1)]
    tuples = sorted({(sign * size,) for size in sizes for sign in (1, -1)})
    keys = [pack_key(parts) for parts in tuples]
    assert keys == sorted(keys)
    assert [unpack_key(key) for key in keys] == tuples


def test_what_has_no_place_in_a_key_is_refused():
    too_early = datetime.min.replace(tzinfo=timezone(timedelta(hours=1)))
    for part in (1.5, ("nested",), datetime(2027, 1, 1), too_early, "\ud800", 10**5000):
        with pytest.raises(InvalidRequest):
            pack_key(("a", part))
    for key in ("a b", "a//b", "i:", "i:a42", "i:b04", "i:Z9", "x:1", "~41", "~FF", "t:1", b"\xff"):
        with pytest.raises(InvalidRequest, match="not the key of a tuple"):
            unpack_key(key)


def test_an_enum_stands_for_its_value():
    assert pack_key((Enum("Size", {"BIG": 9}).BIG,)) == pack_key((9,))


def test_a_tuple_is_a_prefix_of_whole_parts(db, url):
    keys = [("o", -10), ("o", 4), ("o", 4, "line"), ("o", 9), ("o", 42), ("o-x", 1), ("oo", 1)]
    for key in keys:
        db.put(key, "v")

    def listed(*arguments, **options):
        return [unpack_key(entry.key) for entry in db.list(*arguments, **options)]

    assert listed(("o",)) == keys[:5]
    assert listed(("o", 4)) == [("o", 4, "line")]
    assert listed(start=("o", 4), end=("o", 42)) == keys[1:4]
    assert db.count(()) == len(keys)
    assert urlopen(f"{url}/v1/kv/{pack_key(('o', 42))}").read() == b"v"
    with closing(db.watch(prefix=("o",))) as watch, db.mirror(("o",)) as mirror:
        assert (len(mirror), mirror["o", 9], ("oo", 1) in mirror) == (5, "v", False)
        db.delete(("oo", 1))
        db.txn(
            if_=[{"prefix": ("o",), "count_at_most": 5}], then=[{"op": "delete", "key": keys[0]}]
        )
        assert unpack_key(next(watch).key) == keys[0]
    with db.transaction() as tx:
        tx.delete(prefix=("o",))
        tx.add(("o", 1))
        tx.append(("log",), 1)
        assert tx.get_many([("o", 1), ("o", 9), ("o-x", 1)]) == [1, None, "v"]
    assert unpack_key(tx.appended[0])[0] == "log"
