import json
import tracemalloc

import pytest

from kvstore.api import errors, limits
from kvstore.api.rest import requests, transaction_forms


def begin(body, _):
    return requests.decode(transaction_forms.BEGIN, body)


@pytest.mark.parametrize(
    ("read", "shape", "part"),
    [
        (requests.read_txn, b'{"if":[%b]}', b"{}"),
        (requests.read_txn, b'{"else":[{"op":"txn","then":[%b]}]}', b'{"op":"list"}'),
        (requests.read_batch, b'{"ops":[%b]}', b"0"),
        (requests.read_batch, b'{"ops":[{"op":"txn","if":[%b]}]}', b"{}"),
        (begin, b'{"lock":[%b]}', b"{}"),
        (begin, b'{"release":[%b]}', b"{}"),
    ],
)
def test_a_flood_of_tiny_parts_is_refused_before_it_is_built(read, shape, part):
    body = shape % b",".join([part] * 500_000)
    tracemalloc.start()
    try:
        with pytest.raises(errors.InvalidRequest):
            read(body, 1)
        assert tracemalloc.get_traced_memory()[1] < 8 * limits.MIB
    finally:
        tracemalloc.stop()


def test_the_objects_in_values_are_not_parts():
    put = {"op": "put", "key": "k", "value": {"ops": [{}] * 12}}
    most = limits.OPERATIONS_MAX
    body = json.dumps(
        {"if": [{"lock": "l", "fence": 1}] * most, "then": [put] * most, "else": None}
    )
    assert len(requests.read_txn(body.encode(), 1).then) == most
