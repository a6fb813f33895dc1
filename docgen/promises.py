"""tests.md: each promise in tests/promises.toml, with links to the tests that hold it."""

import tomllib
from collections.abc import Iterator
from typing import Any

from docgen import ROOT
from docgen.markdown import table


def by_topic() -> dict[str, list[dict[str, Any]]]:
    return tomllib.loads((ROOT / "tests/promises.toml").read_text("utf-8"))


def blocks() -> Iterator[str]:
    yield "# Index of tests"
    yield (
        "These tests hold the [guarantees](guarantees.md). `make test` runs them all, except those "
        "in `bad_disks.py`, which `make disks` runs. Those under `tests/simulation/` run the "
        "production node in [the simulator](../internals/testing.md)."
    )
    for topic, promises in by_topic().items():
        yield f"## {topic}"
        rows = ([it["when"], it["then"], "<br>".join(map(_link, it["tests"]))] for it in promises)
        yield table(["when", "what holds", "tests"], rows)


def _link(test: str) -> str:
    path, name = test.split("::")
    return f"[`{name}`](../../{path})"
