"""Limits that only apply can check. Reaching one is a reply, and never stops a node."""

from unittest import mock

import orjson

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.operations import Command, ValueType
from kvstore.state.keys import Keys
from tests.state.rig import Rig


def code(reply):
    return orjson.loads(reply.body)["error"]["code"]


def test_an_append_whose_keys_are_all_taken_is_too_large():
    rig, append = Rig(), Command(ops.Append(b"q/", b"", ValueType.TEXT))
    taken = [ops.Put(b"q/%016d-%05d" % (2, n), b"", ValueType.TEXT) for n in range(100_000)]
    assert rig.apply(Command(ops.Txn([], taken))).revision == 1
    assert code(rig.apply(append)) == "too_large"
    assert rig.apply(Command(ops.Put(b"k", b"", ValueType.TEXT))).revision == 2
    assert rig.apply(append).status == 200


def test_the_read_budget_counts_a_value_as_it_is_in_json():
    rig, size = Rig(), limits.READ_BYTES_MAX // 10
    rig.apply(Command(ops.Put(b"plain", b"x" * size, ValueType.TEXT)))
    rig.apply(Command(ops.Put(b"escaped", b"\1" * size, ValueType.TEXT)))  # Six bytes each.
    assert rig.apply(Command(ops.Txn([], [ops.Get(b"plain")] * 2))).status == 200
    assert code(rig.apply(Command(ops.Txn([], [ops.Get(b"escaped")] * 2)))) == "too_large"


def test_a_batch_loads_nothing_once_it_has_read_its_limit():
    rig, size = Rig(), limits.VALUE_BYTES_MAX
    rig.apply(Command(ops.Put(b"k", b"x" * size, ValueType.BYTES)))
    with mock.patch.object(Keys, "record", autospec=True, side_effect=Keys.record) as load:
        assert rig.apply(Command(ops.Batch([ops.Get(b"k")] * 100))).status == 200
    assert 0 < load.call_count <= limits.READ_BYTES_MAX // size
