"""Long keys wait for the feature level, and a range with no end means the same on either side."""

import msgspec
import pytest

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.errors import NeedsUpgrade
from kvstore.api.operations import END, Command, Range, Txn, ValueType
from kvstore.sessions.state import Write, place_of
from kvstore.state.machine import decode_command, encode_command
from kvstore.transactions.calls import Begin, Continue, Mode, TransactionId, TransactionStep
from tests.simulation.story import cluster, get, old_cluster, put, upgrade

LONG, LAST, BOUND = b"k" * 512, b"\xff" * 4096, b"\xff" * 512


def putting(key):
    return ops.Put(key, b"v" * 5000, ValueType.TEXT)


def step(*operations, number=1, commit=False):
    return TransactionStep(number, Txn([], list(operations)), commit=commit)


def refusal(node, call, argument):
    """What the service says to a request, if that is to upgrade first."""

    async def start(service, context):
        try:
            await call(service, context, argument)
        except NeedsUpgrade as error:
            return error.message

    return node.sim.wait(node.ask(start, 1000))


def test_until_the_level_rises_every_long_name_is_refused_with_the_old_members_name():
    sim, one, two, three = old_cluster()
    upgrade(one, three)
    actions = [
        putting(LONG),
        ops.Batch([putting(b"short"), Txn([], [], [ops.Add(LONG, 1)])]),
        Txn([ops.FenceCondition(LONG, 1)], [putting(b"short")]),
        ops.Append(LONG[:490], b"", ValueType.TEXT),
        ops.DeleteRange(Range(b"", LONG + b"k")),
        ops.Acquire(LONG, 0, 1000),
        ops.Acquire(LONG[:500], 1 << 62, marked=True),
        ops.Release(LONG[:500], 0, 1 << 62),
    ]
    begins = [
        Begin(1, Mode.OPTIMISTIC, step(ops.Get(LONG))),
        Begin(2, Mode.TWO_PHASE, step(), exclusive=[LONG]),
    ]
    places = [place_of(b"s" * 256, b"k"), place_of(b"s", LONG[:510])]
    requests = [
        *((lambda s, context, it: s.write(context, Command(it)), it) for it in actions),
        *((lambda s, context, it: s.transactions.begin(context, it), it) for it in begins),
        *((lambda s, context, it: s.sessions.write(context, Write(it), {}), it) for it in places),
    ]
    for request in requests:
        assert refusal(one, *request).endswith("but node 2 runs an older one")
    longest = Txn([], [ops.DeleteRange(Range(LONG, END)), putting(LONG[:511])])
    assert sim.wait(one.write(Command(longest))).status == 200
    assert get(one, LONG) is None

    upgrade(two)
    sim.run_until(lambda: one.member.level == 2)
    assert [refusal(one, *request) for request in requests] == [None] * len(requests)


def test_a_command_with_no_end_is_encoded_as_the_first_release_encoded_it():
    def command(end):
        keys = Range(b"a", end)
        return Command(Txn([ops.RangeCondition(keys, 5)], [ops.DeleteRange(keys)]), b"once")

    as_before = msgspec.msgpack.encode(command(BOUND))
    assert encode_command(command(END)) == as_before
    assert decode_command(as_before) == command(END)
    assert decode_command(encode_command(command(BOUND))) == command(BOUND)


@pytest.mark.parametrize(("end", "is_inside"), [(END, True), (BOUND, False)], ids=["none", "real"])
def test_the_last_keys_are_only_inside_a_range_with_no_end(end, is_inside):
    sim, one, two, _ = cluster()
    keys = Range(b"z", end)
    put(one, BOUND, b"v")
    begun = sim.wait(one.call(Begin(1, Mode.OPTIMISTIC, step(ops.List(keys, 9))))).result
    assert len(begun.results[0].records) == is_inside
    put(one, LAST, b"v")
    commit = Continue(
        TransactionId.parse(begun.transaction), step(putting(b"a"), number=2, commit=True)
    )
    assert sim.wait(one.call(commit)).status == (409 if is_inside else 200)
    assert sim.wait(one.write(Command(ops.DeleteRange(keys)))).result.count == 2 * is_inside
    assert get(two, LAST) == (None if is_inside else b"v")


def test_a_delete_is_limited_by_the_bytes_of_its_keys(monkeypatch):
    monkeypatch.setattr(limits, "DELETED_KEYS_BYTES_MAX", 4096)
    sim, one = cluster(1)
    put(one, LONG, b"v"), put(one, LAST, b"v")
    assert sim.wait(one.write(Command(ops.DeleteRange(Range(b"", END))))).status == 413
    assert sim.wait(one.write(Command(ops.DeleteRange(Range(BOUND, END))))).result.count == 1


def test_a_repeated_append_to_the_longest_prefix_gets_its_first_key():
    sim, one = cluster(1)
    command = Command(ops.Append(LAST[:4074], b"v", ValueType.TEXT), b"once")
    first, again = (sim.wait(one.write(command)).result for _ in range(2))
    assert first == again and len(first.key) == 4096
