import json
from decimal import Decimal
from random import Random

import pytest

from kvstore.api import equality, values
from kvstore.api.operations import ValueType
from kvstore.state.steps import finish

JSON = ValueType.JSON
# Each group has the spellings of one value.
SCALARS = [
    ["0", "-0", "0.0", "-0e9"],
    ["1", "1.00", "10e-1"],
    ["0.5", "5E-1"],
    ["1000000000000000000", "1e18", "1000000000000000000.0"],
    ["100000000000000000", "1e+17"],
    ["-1000000000000000001", "-1000000000000000001.0"],
    ["true"],
    ["false"],
    ["null"],
    ['"1"', '"\\u0031"'],
]
NAMES = [['"a"', '"\\u0061"'], ['",]"'], ['"\\\\"'], ['"\\",{"'], ['":"'], ['""'],
         ['"é"', '"\\u00e9"'], ['"😀"', '"\\ud83d\\ude00"'], ['"\\uffff"']]  # fmt: skip


def equal(one, other):
    return finish(equality.equal(one, JSON, other, JSON))


def parsed(text):
    def number(digits):
        return "number", Decimal(digits)

    return json.loads(text, parse_int=number, parse_float=number)


def document(shape, spelling, depth=0):
    """`shape` chooses the value, and `spelling` how it is written."""

    def spaced(text):
        return spelling.choice(["", " ", "\n"]) + text + spelling.choice(["", "\t"])

    kind = shape.choice("[{s" if 0 < depth < 5 else "s" if depth else "[[[{{{s")
    if kind == "s":
        groups = SCALARS + NAMES
        group = shape.choice(groups)
        return spaced(
            spelling.choice(spelling.choice(groups) if spelling.random() < 0.02 else group)
        )
    members = [document(shape, spelling, depth + 1) for _ in range(shape.randrange(5))]
    if kind == "[":
        return spaced(f"[{spaced(','.join(members))}]")
    members = [f"{spaced(spelling.choice(shape.choice(NAMES)))}:{it}" for it in members]
    spelling.shuffle(members)
    return spaced(f"{{{spaced(','.join(members))}}}")


def test_documents_compare_alike_wherever_they_are_cut(monkeypatch):
    monkeypatch.setattr(equality, "_SORT_MAX", 2)
    random, answers = Random(0), []
    for seed in range(1500):
        monkeypatch.setattr(equality, "_PIECE_BYTES", random.choice([1, 7, 30, 100, 9999]))
        one, other = (values.check_json(document(Random(seed), random).encode()) for _ in "ab")
        answers.append(equal(one, other))
        assert answers[-1] == (parsed(one) == parsed(other)), (one, other)
    assert 300 < sum(answers) < 1200


@pytest.mark.parametrize("shape", ["[%b]", '{"a":[[%b]]}'])
def test_no_step_parses_more_than_a_piece(shape, monkeypatch):
    sizes, parse = [], equality._parse
    monkeypatch.setattr(equality, "_parse", lambda text: sizes.append(len(text)) or parse(text))
    one, other = (shape.encode() % b",".join([it] * 30_000) for it in (b"[1]", b"[1.0]"))
    for _ in equality.equal(one, JSON, other, JSON):
        assert sum(sizes) < 20_000
        sizes.clear()
    assert equal(one, other)


def test_the_depth_limit_holds_from_a_deep_stack():
    def from_depth(frames):
        if frames:
            return from_depth(frames - 1)
        value = values.check_json(b"[" * 128 + b"1" + b"]" * 128)
        return equal(value, value + b" ")

    assert from_depth(500)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (b'[1, true, {"a": false}]', b'[1.0,true,{"a":false}]', True),
        (b"[1, true]", b"[true, 1]", False),
        (b'{"a": 0.0}', b'{"a": false}', False),
        (b"1" + b"0" * 5000, b"1e5000", True),
        (b"-0", b"0e7", True),
        (b"0.1", b"0.10000000000000000001", False),
        (b"1e999999999999999999", b"10e999999999999999998", True),
        (b"1e-1999999999999999997", b"1E-1999999999999999997", True),
        (b"1e-1999999999999999997", b"0", False),
        (b"1e99999999999999999999", b"1E99999999999999999999", False),
    ],
    ids=range(10),
)
def test_numbers_are_compared_exactly_and_never_equal_booleans(one, other, same):
    assert equal(one, other) == equal(other, one) == same


def test_only_stored_json_is_parsed():
    assert not finish(equality.equal(b"100", ValueType.TEXT, b"1e2", JSON))
    assert finish(equality.equal(b' "\\u0061"', JSON, b"a", ValueType.TEXT))
