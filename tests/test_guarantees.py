"""Each promise in promises.toml names a test, and each test that it names exists."""

import re

from docgen import ROOT, promises

PROMISES = [promise for topic in promises.by_topic().values() for promise in topic]


def is_defined(test):
    path, name = test.split("::")
    file = ROOT / path
    return file.is_file() and re.search(rf"^(async )?def {name}\(", file.read_text(), re.MULTILINE)


def test_every_test_that_is_named_exists():
    assert [test for it in PROMISES for test in it["tests"] if not is_defined(test)] == []


def test_every_promise_names_a_test():
    assert PROMISES and [it for it in PROMISES if not it["tests"]] == []
