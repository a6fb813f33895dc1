"""A body that is read with pauses comes to the same as one that is read at once."""

from random import Random

import pytest

from kvstore.api import values
from kvstore.api.errors import KVError
from kvstore.api.rest import large_bodies, requests
from kvstore.state.steps import finish

VALUES = [
    *(b"1", b"null", b'"text"', b'{"a":["]\\"",{}]}', b'"\xff"', b'["\xff"]'),
    *(b'["[",' * depth + b"0" + b"]" * depth for depth in (128, 129)),
]


def outcome(read):
    try:
        return read()
    except KVError as error:
        return error.code, error.message


def operation(random, depth=0):
    value, kind = random.choice(VALUES), random.choice([b"", b"", b',"type":"json"'])
    inner = operation(random, depth + 1) if depth < 2 else b""
    return random.choice([
        b'{"op":"put","key":"k","value":%b%b}' % (value, kind),
        b'{"op":"append","prefix":"k","value":%b%b}' % (value, kind),
        b'{"op":"txn","if":[{"key":"k","equals":%b}],"else":[%b]}' % (value, inner),
        b'{"op":"get"}',
    ])  # fmt: skip


@pytest.mark.parametrize("seed", range(3))
def test_random_bodies_are_read_alike(seed, monkeypatch):
    random = Random(seed)
    for _ in range(100):
        listed = b",".join(operation(random) for _ in range(2))
        txn, batch = b'{"then":[%b]}' % listed, b'{"ops":[%b]}' % listed
        at_once = outcome(lambda: requests.read_txn(txn, 1)), requests.read_batch(batch, 1)  # noqa: B023
        with monkeypatch.context() as patch:
            patch.setattr(values, "_PIECE_BYTES", 7)
            form = finish(large_bodies.decode(requests.TXN, txn))
            assert outcome(lambda: requests.Validator(1).txn(form, 1)) == at_once[0]  # noqa: B023
            assert finish(large_bodies.read_batch(batch, 1)) == at_once[1]


def test_no_value_is_left_to_be_checked_without_a_pause(monkeypatch):
    value = b"[%b]" % b",".join([b"[]"] * 200_000)
    body = b'{"then":[{"op":"txn","then":[{"op":"put","key":"k","value":%b}]}]}' % value
    assert sum(cost > 100 for cost in large_bodies.decode(requests.TXN, body)) > 10
    form = finish(large_bodies.decode(requests.TXN, body))
    monkeypatch.delattr(values, "check_json")
    assert requests.Validator(1).txn(form, 1).then[0].then[0].value == value
