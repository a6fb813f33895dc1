"""metrics.md: each call of `gauge`, `counter` or `histogram`.

They are read from the source, because no one running node has them all.
"""

import ast
from collections.abc import Iterator

from docgen import ROOT
from docgen.markdown import inline, table

_KINDS = ("counter", "gauge", "histogram")


def blocks() -> Iterator[str]:
    sources = (path.read_text("utf-8") for path in (ROOT / "kvstore").rglob("*.py"))
    modules = (ast.parse(it) for it in sources if "from kvstore.metrics.measures import" in it)
    yield "# Metrics"
    yield (
        "Each node serves these at `/metrics`, with Prometheus's usual `process_*` metrics. "
        "[Monitoring](../guides/monitoring.md) says how to collect them, and which to alert on."
    )
    rows = sorted((row for it in modules for row in _rows(it)), key=lambda row: row[0].strip("`"))
    yield table(["metric", "type", "labels", "meaning"], rows)


def _rows(module: ast.Module) -> Iterator[list[str]]:
    for call in ast.walk(module):
        if isinstance(call, ast.Call) and (kind := ast.unparse(call.func)) in _KINDS:
            name, about, _, *labels = call.args
            yield [
                f"`kvstore_{_text(name, call, module)}`",
                kind,
                ", ".join(f"`{it}`" for label in labels for it in _labels(label)),
                inline(_text(about, call, module)),
            ]


def _text(argument: ast.expr, call: ast.Call, module: ast.Module) -> str:
    """A literal, or the one that its variable was last given before the call."""
    if isinstance(argument, ast.Name):
        assignments = (
            it
            for it in ast.walk(module)
            if isinstance(it, ast.Assign)
            and ast.unparse(it.targets[0]) == argument.id
            and it.lineno < call.lineno
        )
        argument = max(assignments, key=lambda it: it.lineno).value
    return str(ast.literal_eval(argument))


def _labels(argument: ast.expr) -> tuple[str, ...]:
    if isinstance(argument, ast.Starred):
        return tuple(ast.literal_eval(argument.value))
    return (ast.literal_eval(argument),)
