"""No request within the limits costs the primary quadratic work.

Work is counted in lines of Python run, which is the same on every machine.
"""

import sys

import pytest

from kvstore.api.operations import Command, DeleteRange, Range
from tests.simulation.scripting import Tx, append, plain, read, under, write
from tests.simulation.story import cluster


def nested(size):
    return [Range(b"k%05d" % n, b"l") for n in range(size)]


def release_many_keys(node, size):
    work = [
        operation(f"{operation.__name__}{n}") for n in range(size) for operation in (read, write)
    ]
    assert Tx(node, "2pl", *work).do(release=[b"read%d" % n for n in range(size)]).ok


def release_many_ranges(node, size):
    transaction = Tx(node, "2pl", *[read(f"{n}/") for n in range(size)])
    assert transaction.do(release=[under(f"{n}/") for n in range(size)]).ok


def read_under_many_range_locks(node, size):
    transaction = Tx(node, "2pl", shared=[under(f"{n}/") for n in range(size)])
    assert transaction.do(*[read(f"{n}/key") for n in range(size)]).ok


def read_after_many_appends(node, size):
    transaction = Tx(node, "optimistic", *[append(f"{n}/") for n in range(size)])
    assert transaction.do(*[read(f"key{n}") for n in range(size)]).ok


def delete_nested_ranges_at_admission(node, size):
    Tx(node, "timestamp")
    assert plain(node, *map(DeleteRange, nested(size))).ok


def queue_nested_ranges_at_admission(node, size):
    Tx(node, "2pl", read("k99999"))
    assert plain(node, *map(DeleteRange, nested(size))).waits


def stamp_nested_ranges_one_by_one(node, size):
    Tx(node, "timestamp")
    writes = [node.write(Command(DeleteRange(keys))) for keys in nested(size)]
    assert all(node.sim.wait(reply).status == 200 for reply in writes)
    assert Tx(node, "timestamp", *[read(f"kz{n}") for n in range(size)]).commit().ok


def commit_nested_ranges(node, size):
    Tx(node, "timestamp")
    assert Tx(node, "optimistic").commit(*map(DeleteRange, nested(size))).ok


def pass_a_large_write_that_waits(node, size):
    keys = [f"k{n}" for n in range(size)]
    transaction = Tx(node, "2pl", write(keys[-1]))
    assert plain(node, *map(write, keys)).waits
    assert transaction.do(*map(write, keys)).ok


def queue_for_a_hot_key_while_holding_another(node, size):
    Tx(node, "2pl", write("hot"))
    for transaction in [Tx(node, "2pl", write(f"k{n}")) for n in range(size // 8)]:
        assert transaction.do(write("hot")).waits


def cost(story, size):
    lines = 0

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    _, node = cluster(1)
    before = sys.gettrace()
    sys.settrace(count)
    try:
        story(node, size)
    finally:
        sys.settrace(before)
    return lines


@pytest.mark.parametrize(
    "story",
    [
        release_many_keys,
        release_many_ranges,
        read_under_many_range_locks,
        read_after_many_appends,
        delete_nested_ranges_at_admission,
        queue_nested_ranges_at_admission,
        stamp_nested_ranges_one_by_one,
        commit_nested_ranges,
        pass_a_large_write_that_waits,
        queue_for_a_hot_key_while_holding_another,
    ],
)
def test_four_times_the_size_costs_about_four_times_as_much(story):
    assert cost(story, 320) < 5 * cost(story, 80)
