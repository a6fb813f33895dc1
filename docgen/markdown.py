"""Write Markdown, and turn docstrings and help texts into it."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Sequence

# Code that is already marked comes first, so that nothing inside it is marked again.
_CODE = re.compile(
    r"`[^`]*`|(?<![\w-])--[a-z][a-z-]*|KVSTORE_[A-Z_*]+|\b[a-z0-9]+://(?:[\w:/.-]*[\w/])?"
)


def anchor(heading: str) -> str:
    """The anchor that GitHub gives a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def link(text: str, heading: str) -> str:
    return f"[{text}](#{anchor(heading)})"


def code_block(text: str, language: str = "") -> str:
    return f"```{language}\n{text}\n```"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if there are no rows."""
    lines = [_row(row) for row in rows]
    return "\n".join([_row(header), "|---" * len(header) + "|", *lines]) if lines else ""


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(" ".join(it.split()).replace("|", "\\|") for it in cells) + " |"


def inline(text: str) -> str:
    """Mark the flags, variables and URLs in plain text as code."""
    return _CODE.sub(lambda found: f"`{found[0].strip('`')}`", text)


def prose(docstring: str | None) -> str:
    """A docstring. Indented paragraphs, and those that click does not wrap, become code."""
    return "\n\n".join(map(_paragraph, inspect.cleandoc(docstring or "").split("\n\n")))


def _paragraph(text: str) -> str:
    if text.startswith(("\b\n", "    ")):
        return code_block(textwrap.dedent(text.removeprefix("\b\n")))
    if text.startswith(("Args:\n", "Attributes:\n")):
        return re.sub(r"(?m)^    (\w+):", r"- `\1`:", text.partition("\n")[2]).replace(
            " " * 8, "  "
        )
    return inline(text)
