"""`SpanIndex` and `merged` agree with looking at every key."""

from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from kvstore.api.operations import END, Range
from kvstore.state.spans import SpanIndex
from kvstore.transactions.footprint import merged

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
