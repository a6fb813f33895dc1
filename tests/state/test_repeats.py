"""Large results are not stored, and a repeat gets them all the same."""

from random import Random

import pytest

from kvstore.api import operations as ops
from kvstore.api.operations import Command, Range, ValueType
from kvstore.state import repeats
from kvstore.state.commits import Commit, outcome_key
from kvstore.state.machine import Trim
from kvstore.state.results import Receipt
from kvstore.state.steps import finish
from tests.replies import Reply
from tests.state.rig import EVERYTHING, Rig

JSON = ValueType.JSON
LONG = b"k" * 480


def put(key, value=b"1", expiry=None):
    return ops.Put(key, value, JSON, expiry)


def repeat(rig, command):
    """The reply that the service would give to a repeat."""
    if isinstance(command, Commit):
        key, command = outcome_key(command.transaction), Command(command.last_step)
    else:
        key = command.idempotency_key
    stored = rig.machine.outcomes.find(key)
    if isinstance(stored.result, Receipt):
        stored = finish(repeats.answer(stored, command, rig.machine))
    return Reply.of(stored)


def first(rig, command):
    if isinstance(command, Commit):
        rig.apply(command)
        whole = rig.machine.large_commits.pop(command.transaction, None)
        return Reply.of(whole) if whole else repeat(rig, command)
    return rig.apply(command)


def keyed(action):
    return Command(action, b"once")


ADDS = [ops.Add(b"n", 1 << 40)] * 10_000
APPENDS = [ops.Append(LONG, b"1", JSON)] * 500
FALSE = [ops.KeyCondition(b"absent", exists=True)] * 10_000
PERMITS = [ops.Permit(b"%040d" % n, True) for n in range(200)]
LARGE = {
    "list": keyed(ops.Txn([], [put(b"a"), ops.List(EVERYTHING, 1000)])),
    "adds": keyed(ops.Txn([], ADDS)),
    "batch": keyed(ops.Batch(ADDS)),
    "appends": keyed(ops.Batch(APPENDS)),
    "false": keyed(ops.Txn(FALSE, [put(b"a")])),
    "else": keyed(ops.Txn(FALSE, [], [put(b"a")])),
    "lost lease": keyed(ops.Batch([put(b"a", expiry=ops.Expiry(lease=9)), put(b"b")] * 2000)),
    "commit": Commit("t", [], [put(b"n"), *APPENDS], ops.Txn([], [ADDS[0], ops.Get(b"big")])),
    "token": keyed(ops.CreateToken(b"h" * 32, "name", False, PERMITS, 5000)),
}


@pytest.mark.parametrize("command", LARGE.values(), ids=LARGE)
def test_a_few_kib_are_stored_and_a_repeat_gets_the_first_reply(command):
    rig = Rig()
    rig.apply(Command(put(b"big", b'"%b"' % (b"x" * 100_000))))
    reply = first(rig, command)
    assert len(reply.body) > 8000 and rig.machine.outcomes.counters.size < 4500
    rig.apply(Command(ops.DeleteRange(EVERYTHING)))
    rig.apply(Command(ops.Grant(1000, id=9)))
    revision = rig.machine.revision
    rig.apply(command)
    assert rig.machine.revision == revision
    assert repeat(rig, command)[:3] == reply[:3]


def test_once_the_history_is_trimmed_a_repeat_is_told_the_revision():
    rig = Rig()
    applied = rig.apply(LARGE["adds"]).revision
    rig.apply(failed := Command(ops.Txn(FALSE, [put(b"a")]), b"failed"))
    rig.apply(Command(put(b"later")))
    rig.apply(Trim(1 << 62, 0))
    error = repeat(rig, LARGE["adds"]).result.error()
    assert (error.code, error.revision, error.retryable) == ("reply_forgotten", applied, False)
    assert f"was applied, at revision {applied}" in error.message
    assert repeat(rig, failed).result.error().failed == list(range(1000))


def test_a_commit_that_is_repeated_with_other_operations_gets_no_wrong_results():
    rig = Rig()
    rig.apply(Commit("t", [], [], ops.Txn([], ADDS)))
    other = Commit("t", [], [], ops.Txn([], ADDS[:1]))
    assert repeat(rig, other).result.code == "reply_forgotten"


def test_a_small_result_of_a_request_that_read_much_needs_no_history():
    rig, big = Rig(), b"1" * (2 << 20)
    rig.apply(Command(put(b"big", big)))
    command = keyed(ops.Txn([ops.KeyCondition(b"big", equals=(big, JSON))], [put(b"a")]))
    reply = rig.apply(command)
    rig.apply(Trim(1 << 62, 0))
    assert rig.apply(command).body == reply.body


@pytest.mark.parametrize("seed", range(12))
def test_random_requests_are_rebuilt_exactly(seed, monkeypatch):
    monkeypatch.setattr(repeats, "RESULT_BYTES_MAX", 0)
    random, rig, sent = Random(seed), Rig(), []
    choice, fence = random.choice, 0

    def key():
        return b"%02d" % random.randrange(12)

    def keys():
        return Range(*sorted([key(), key()]))

    def past():
        return choice([None, None, None, random.randint(0, rig.machine.revision)])

    def condition():
        return choice([
            ops.KeyCondition(key(), exists=True),
            ops.KeyCondition(key(), equals=(b"1.0", JSON)),
            ops.RangeCondition(keys(), past(), choice([None, 2, 999])),
            ops.FenceCondition(b"lock", fence),
        ])  # fmt: skip

    def operations(depth=0):
        return [operation(depth) for _ in range(random.randint(0, 6))]

    def operation(depth):
        expiry = choice([None, ops.Expiry(500), ops.Expiry(0, 0, True), ops.Expiry(lease=7)])
        inner = operations(depth + 1) if depth < 2 and random.random() < 0.3 else []
        return choice([
            put(key(), choice([b"1", b"[]"]), expiry),
            put(key()),
            ops.Get(key(), past()),
            ops.List(keys(), 5, *(random.random() < 0.3 for _ in range(3)), past()),
            ops.Add(key(), 1),
            ops.Delete(key()),
            ops.DeleteRange(keys()),
            ops.Append(key(), b"1", JSON),
            ops.Txn([condition()], inner, choice([None, inner[::-1], []])),
        ])  # fmt: skip

    for number in range(80):
        rig.wall_ms += 10
        rig.apply(Command(choice([ops.Grant(9000, id=7), ops.Grant(9000, id=7), ops.Revoke(7)])))
        if number % 10 == 0:
            rig.apply(Command(ops.Release(b"lock", fence)))
            fence = rig.apply(Command(ops.Acquire(b"lock", 0, 9000))).result.fence
        writes = [put(key()), ops.Delete(key()), ops.Append(b"q", b"1", JSON), put(key(), b"2")]
        command = choice([
            Command(ops.Batch(operations()), b"%d" % number),
            Command(ops.Txn([condition()], operations(), operations()), b"%d" % number),
            Commit(str(number), [], random.choices(writes, k=4), ops.Txn([], operations())),
        ])  # fmt: skip
        reply = first(rig, command)
        if reply.status == 200:
            sent.append((command, reply))
    assert len(sent) > 30
    for command, reply in sent:
        assert repeat(rig, command)[:3] == reply[:3]
