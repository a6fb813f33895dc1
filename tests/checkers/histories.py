"""Write small histories by hand."""

from tests.faults.history import Operation, Outcome

OK, FAILED, UNKNOWN = Outcome


def op(start, end, kind, value=None, result=None, outcome=OK, *, key="k", client="c", **more):
    return Operation(
        "test", client, more.pop("node", 1), kind, key, value, start, end, outcome, result, **more
    )


def assert_verdict(violations, words):
    """With no `words` the history must be accepted, and otherwise rejected with them."""
    messages = [violation.message for violation in violations]
    if words:
        assert any(words in message for message in messages), messages
    else:
        assert not messages
