"""Targets for what clients send: the opaque strings, and JSON bodies."""

import json
from base64 import urlsafe_b64encode
from contextlib import contextmanager, suppress

import msgspec

from kvstore.api import limits, values
from kvstore.api import operations as ops
from kvstore.api.equality import equal
from kvstore.api.errors import InvalidRequest, KVError
from kvstore.api.rest import lease_forms, positions, replies, requests, transaction_forms
from kvstore.state.steps import finish
from kvstore.transactions.calls import TransactionId

CLUSTER = 0xAB


@contextmanager
def _refusable():
    """A refusal must blame the request, and be fit to send."""
    try:
        yield
    except KVError as error:
        assert 400 <= error.status < 500 and len(replies.encode(replies.Error.of(error))) < 4000


def _text(data):
    return data.decode(errors="surrogateescape")  # As headers arrive.


def _survives_the_log(value, kind):
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=kind) == value


TOKEN_SEEDS = [
    positions.write_position(CLUSTER, 7, {}),
    positions.write_position(CLUSTER, 10**17, {2**63: 1, 5: 0}),
    positions.write_context(CLUSTER, b"place", {1: 2}),
]


def token(data):
    with _refusable():
        read = positions.read_position(_text(data), CLUSTER)
        again = positions.write_position(CLUSTER, read.revision, read.vector)
        assert positions.parse_position(again.decode()) == (CLUSTER, read)
        _survives_the_log(read, positions.CausalPosition)
    with _refusable():
        vector = positions.read_context(_text(data), CLUSTER, b"place")
        again = positions.write_context(CLUSTER, b"place", vector).decode()
        assert positions.read_context(again, CLUSTER, b"place") == vector


_CURSOR = positions.Cursor(CLUSTER, 7, ops.Range(b"a", b"b"), False)
CURSOR_SEEDS = [positions.write_cursor(_CURSOR).encode(), msgspec.msgpack.encode(_CURSOR)]


def cursor(data):
    """The input is tried as a cursor, and as what is inside one."""
    for text in _text(data), urlsafe_b64encode(data).decode():
        with _refusable():
            read = positions.read_cursor(text, CLUSTER)
            assert positions.read_cursor(positions.write_cursor(read), CLUSTER) == read
            assert 0 <= read.revision <= limits.INTEGER_MAX
            assert max(len(read.remaining.start), len(read.remaining.end)) <= len(ops.END)


TRANSACTION_ID_SEEDS = [str(TransactionId(CLUSTER, 2, 3, 2**63 - 1)).encode()]


def transaction_id(data):
    with _refusable():
        read = TransactionId.parse(_text(data))
        assert str(read) == _text(data)
        _survives_the_log(read, TransactionId)


CONDITIONS = [
    {"key": "a", "exists": True, "revision": 1, "at_least": -1, "at_most": 9},
    {"key_base64": "/w==", "equals": {"n": [1.5, None]}},
    {"prefix": "a", "unchanged_since": 1, "count_at_most": 2},
    {"lock": "l", "fence": 3},
]
OPERATIONS = [
    {"op": "put", "key": "a", "value": "é", "type": "json", "ttl": 1.5},
    {"op": "put", "key": "b", "value_base64": "AA==", "lease": "12", "keep_ttl": True},
    {"op": "get", "key": "a", "revision": 1},
    {"op": "list", "start": "a", "end": "b", "limit": 5, "cursor": CURSOR_SEEDS[0].decode()},
    {"op": "delete", "prefix": "", "all": True},
    {"op": "add", "key": "n", "by": -5},
    {"op": "append", "prefix": "q/", "value": [1, {"a": "\\"}]},
    {"op": "txn", "if": CONDITIONS[:1], "then": [{"op": "get", "key": "a"}], "else": []},
]
_BODIES = [
    *({"if": [condition], "then": OPERATIONS[:1]} for condition in CONDITIONS),
    *({name: [operation]} for operation in OPERATIONS for name in ("then", "ops")),
    {"mode": "2pl", "lock": [{"prefix": "a", "shared": True}], "timeout": 5, "step": 1},
    {"release": [{"key": "a"}], "commit": True},
    {"ttl": 2, "wait": 0.5, "shared": True, "holder": "me"},
]
BODY_SEEDS = [json.dumps(body).encode() for body in _BODIES]


def _begin(body):
    form = requests.decode(transaction_forms.BEGIN, body)
    (
        form.to_mode(),
        transaction_forms.to_spans(form.lock or []),
        transaction_forms.to_spans(form.release),
    )
    return form.to_txn(CLUSTER)


def request_body(data):
    """What any route accepts is JSON, and reaches the other nodes as it was understood here."""
    for read in (
        lambda body: requests.read_txn(body, CLUSTER),
        lambda body: requests.read_batch(body, CLUSTER),
        lambda body: requests.decode(lease_forms.ACQUIRE, body).to_operation(b"lock"),
        _begin,
    ):
        with _refusable():
            _survives_the_log(ops.Command(read(data)), ops.Command)
            json.loads(_text(data), parse_int=str)


VALUE_SEEDS = [b'{"a": [1.0, -2e5, "\\u00e9\\"[", null]}', b"[" * 128 + b"]" * 128, b" 12 "]


def _depth(value):
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def json_value(data):
    """What is stored as JSON is JSON to Python too, is not too deep, and can be compared."""
    with suppress(InvalidRequest):
        values.check_json(data)
        plain = json.loads(
            data.decode(), parse_int=str, object_pairs_hook=lambda pairs: [v for _, v in pairs]
        )
        assert _depth(plain) <= limits.JSON_DEPTH_MAX
        assert not finish(equal(data, ops.ValueType.JSON, b"[%b]" % data, ops.ValueType.JSON))
