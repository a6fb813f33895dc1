"""Nothing below the front ends knows HTTP. The layers contract holds the imports; this the rest."""

import ast
import re
from pathlib import Path

import kvstore
import kvstore_cluster

ROOT = Path(kvstore.__file__).parent
BELOW = "service node auth sessions transactions watches state storage"
HEADER = re.compile(r"(?i)idempotency-key|if-(none-)?match|last-event-id|etag|retry-after")


def uses_of_http(source):
    """The lines that read a `.status`, or have a header's name as bytes. Messages may name one."""
    nodes = list(ast.walk(ast.parse(source)))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr == "status" and node not in called:
            yield node.lineno
        elif isinstance(node, ast.Constant) and isinstance(node.value, bytes):
            text = node.value.decode("latin-1")
            if HEADER.match(text) or text.lower().startswith("kv-"):
                yield node.lineno


def test_the_search_finds_what_it_should():
    assert [*uses_of_http("error.status\nself.status()\nheaders[b'kv-token']")] == [1, 3]


def test_only_the_legacy_outcomes_read_a_status_and_nothing_names_a_header():
    folders = [*(ROOT / name for name in BELOW.split()), Path(kvstore_cluster.__file__).parent]
    files = [file for folder in folders for file in folder.rglob("*.py")]
    found = {file for file in files if any(uses_of_http(file.read_text()))}
    assert found == {ROOT / "state" / "legacy_outcomes.py"}
