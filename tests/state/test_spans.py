"""`SpanIndex`, `merged` and `Stamps` agree with looking at every key."""

import tracemalloc
from itertools import product
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvstore.api.errors import Conflict
from kvstore.api.operations import END, Range
from kvstore.state.spans import SpanIndex
from kvstore.transactions.footprint import Footprint, merged
from kvstore.transactions.locks import Owner
from kvstore.transactions.timestamp_cache import TimestampCache

KEYS = [b"a", b"a\0", b"ab", b"b", b"c"]
BOUNDS = [b"", *KEYS, END]
SPANS = [*KEYS, *(Range(start, end) for start, end in product(BOUNDS, BOUNDS) if start <= end)]
SAMPLES = [b"0", *KEYS, b"aa", b"ac", b"bb", b"d"]  # One from each gap between the bounds, too.

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def keys_in(*spans):
    return {
        key
        for key, span in product(SAMPLES, spans)
        if (span.start <= key < span.end if isinstance(span, Range) else span == key)
    }


KEYS_IN = {span: keys_in(span) for span in SPANS}


@seeded
@given(st.lists(st.sampled_from(SPANS) | st.integers(0, 9), min_size=5, max_size=25))
def test_an_index_finds_what_overlaps_and_ends_up_empty(changes):
    """A span is added, and a number picks what to remove."""
    index, filed = SpanIndex(), {}
    for item, change in enumerate(changes):
        if not isinstance(change, int):
            index.add(change, item)
            filed[item] = change
        elif filed:
            gone = list(filed)[change % len(filed)]
            index.remove(filed.pop(gone), gone)
        for span in SPANS:
            expected = {item for item in filed if KEYS_IN[filed[item]] & KEYS_IN[span]}
            assert set(index.overlapping(span)) == expected
    for item, span in filed.items():
        index.remove(span, item)
    assert not index


@seeded
@given(st.lists(st.sampled_from(SPANS), max_size=6))
def test_merging_keeps_the_keys_and_leaves_no_ranges_that_overlap(spans):
    assert keys_in(*merged(spans)) == keys_in(*spans)
    ranges = [span for span in merged(spans) if isinstance(span, Range)]
    assert sum(len(keys_in(span)) for span in ranges) == len(keys_in(*ranges))


@pytest.mark.parametrize("shuffled", [False, True])
def test_thousands_of_nested_ranges_take_memory_in_proportion(shuffled):
    ranges = [Range(b"%05d" % n, b"%05d" % (4000 - n)) for n in range(2000)]
    if shuffled:
        Random(0).shuffle(ranges)
    index = SpanIndex()
    tracemalloc.start()
    try:
        for keys in ranges:
            index.add(keys, keys)
        assert tracemalloc.get_traced_memory()[1] < 1000 * len(ranges)
    finally:
        tracemalloc.stop()
    for keys in ranges[::2]:
        index.remove(keys, keys)
    for key in b"00000", b"00700", b"02000", b"03990":
        assert set(index.at(key)) == {keys for keys in ranges[1::2] if keys.start <= key < keys.end}


@seeded
@given(st.lists(st.tuples(st.integers(1, 4), st.sampled_from(SPANS)), max_size=8))
def test_stamps_refuse_exactly_the_keys_that_a_younger_one_wrote(writes):
    timestamps = TimestampCache()
    timestamps.begin(Owner(0))
    for timestamp, span in writes:
        timestamps.note(Owner(timestamp), Footprint(writes=[span]))
    for timestamp, key in product(range(5), SAMPLES):
        if any(at > timestamp and key in KEYS_IN[span] for at, span in writes):
            with pytest.raises(Conflict):
                timestamps.check(Owner(timestamp), [key], [])
        else:
            timestamps.check(Owner(timestamp), [key], [])
