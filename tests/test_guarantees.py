"""Each promise in the guarantees names a test, and each test that it names exists."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/reference/guarantees.md").read_text()


def is_defined(path, name):
    file = ROOT / path
    return file.is_file() and re.search(rf"^(async )?def {name}\(", file.read_text(), re.MULTILINE)


def test_every_test_that_is_named_exists():
    named = re.findall(r"`(tests/[\w/]+\.py)::(test_\w+)`", PAGE)
    assert 0 < len(named) == PAGE.count("::")
    assert [test for test in named if not is_defined(*test)] == []


def test_every_promise_names_a_test():
    tables = re.findall(r"\| test \|\n.*\n((?:\|.*\n)+)", PAGE)
    rows = "".join(tables).splitlines()
    assert rows and [row for row in rows if "::" not in row] == []
