"""A quick, seeded run of each fuzz target. `python -m tests.fuzz` goes much further."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import SPLINTERS, TARGETS

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
# Where, how many bytes to take out, and what to put in.
edit = st.tuples(
    st.integers(0, 999), st.integers(0, 8), st.binary(max_size=4) | st.sampled_from(SPLINTERS)
)


@pytest.mark.parametrize("name", TARGETS)
@seeded
@given(st.data(), st.lists(edit, min_size=1, max_size=3))
def test_edited_seeds(name, choices, edits):
    data = choices.draw(st.sampled_from(TARGETS[name].seeds))
    for place, length, new in edits:
        at = place % (len(data) + 1)
        data = data[:at] + new + data[at + length :]
    TARGETS[name].run(data)


@pytest.mark.parametrize("name", TARGETS)
def test_seeds(name):
    for seed in TARGETS[name].seeds:
        TARGETS[name].run(seed)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("log_records", b""),
        ("backup_frames", b'0{"x":' + b"[" * 3000),
        ("backup_frames", b'0{"release":"\xff"}'),
        ("http_reply", b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % 10**20),
        ("http_reply", b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % 10**18),
    ],
    ids=range(5),
)
def test_inputs_that_once_failed(name, data):
    TARGETS[name].run(data)
