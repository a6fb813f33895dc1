"""Code outside `cluster/` changes the protocols' state only by calling their methods."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# What other code calls the member, and those of its parts that are no attribute of its own.
OTHER_NAMES = {"member", "primary", "sequencer", "replication", "handover", "hold_back", "progress"}


def assigned(source):
    """Each attribute that is assigned or deleted, as a list: `a._b[0].c = 1` gives a, b, c."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            names = []
            while isinstance(node, ast.Attribute | ast.Subscript):
                names += [node.attr] if isinstance(node, ast.Attribute) else []
                node = node.value
            yield [name.lstrip("_") for name in (getattr(node, "id", ""), *reversed(names))]


def fields_in(paths):
    found = (names for path in paths for names in assigned(path.read_text()))
    return {names[1] for names in found if names[0] == "self"}


PARTS = fields_in([ROOT / "cluster/member.py"]) | OTHER_NAMES
FIELDS = fields_in((ROOT / "cluster").rglob("*.py"))


def protocol_writes(source):
    """It goes by names, not types: a field of `cluster/`, reached through the name of a part."""
    return [
        ".".join(names)
        for names in assigned(source)
        if names[-1] in FIELDS and PARTS.intersection(names[:-1])
    ]


def test_no_module_of_the_store_assigns_to_the_member_or_its_parts():
    found = {path: protocol_writes(path.read_text()) for path in (ROOT / "kvstore").rglob("*.py")}
    assert {path: writes for path, writes in found.items() if writes} == {}


@pytest.mark.parametrize(
    "line",
    [
        "member.leaving = True",
        "done = self.node.member.context.wake_soon = False",
        "outbox, context.outbox = context.outbox, []",
        "self._member.log.commit += 1",
        "self._causal.vector[1] = 2",
    ],
)
def test_such_an_assignment_is_noticed(line):
    assert protocol_writes(line)
