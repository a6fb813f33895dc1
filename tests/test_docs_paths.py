"""Each source file or folder that the docs name exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCE_PATH = re.compile(r"(?<![\w/.-])(?:cluster|kvstore|bench|tests)/[\w/]*(?:\.py|/)(?![\w.])")


def test_the_pattern_finds_files_and_folders_of_the_source_only():
    text = "`cluster/member.py`, kvstore/net/ and /var/lib/kvstore/data/"
    assert SOURCE_PATH.findall(text) == ["cluster/member.py", "kvstore/net/"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_source_path_exists(page):
    paths = SOURCE_PATH.findall(page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []
