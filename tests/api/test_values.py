import json

import pytest

from kvstore.api import errors, values
from kvstore.api.operations import END, Range
from kvstore.api.rest import positions


@pytest.mark.parametrize("noise", ["[" * 200, "]" * 200, '"]', "\\", '\\"]]', ""])
def test_brackets_in_strings_do_not_count_as_nesting(noise):
    def nested(depth):
        return (f"[{json.dumps(noise)}," * depth + "0" + "]" * depth).encode()

    values.check_json(nested(128))
    with pytest.raises(errors.TooLarge):
        values.check_json(nested(129))


@pytest.mark.parametrize(
    ("prefix", "end"), [(b"a", b"b"), (b"a\xff\xff", b"b"), (b"\xff", END), (b"", END)]
)
def test_a_prefix_ends_after_all_its_keys(prefix, end):
    assert Range.of_prefix(prefix) == Range(prefix, end)


def test_a_cursor_is_good_only_in_its_own_cluster():
    cursor = positions.Cursor(5, 9, Range(b"\xff\0", END), False)
    text = positions.write_cursor(cursor)
    assert positions.read_cursor(text, 5) == cursor
    with pytest.raises(errors.ForeignToken):
        positions.read_cursor(text, 6)


@pytest.mark.parametrize(
    ("revision", "keys"), [(2**63, (b"a", b"b")), (1, (b"b", b"a")), (1, (b"a" * 4098, b"b"))]
)
def test_a_cursor_is_held_to_the_limits_of_a_list(revision, keys):
    text = positions.write_cursor(positions.Cursor(5, revision, Range(*keys), False))
    with pytest.raises(errors.InvalidRequest):
        positions.read_cursor(text, 5)


@pytest.mark.parametrize(
    ("status", "codes"),
    [
        (400, "invalid_request not_a_number mistimed_write"),
        (403, "forbidden"),
        (404, "key_not_found no_such_route"),
        (410, "history_trimmed foreign_token"),
        (412, "condition_failed"),
        (413, "too_large"),
        (422, "idempotency_mismatch"),
        (429, "overloaded"),
        (503, "unavailable behind_token needs_upgrade"),
        (504, "outcome_unknown"),
        (507, "disk_full"),
    ],
)
def test_each_error_code_has_its_status(status, codes):
    for code in codes.split():
        error = errors.error_class(code)
        assert (error.code, error.status) == (code, status)
        assert error.retryable == (status in (429, 503, 504, 507))
