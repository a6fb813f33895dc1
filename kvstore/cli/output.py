"""Commands print for a person on a terminal, for a program in a pipe, or as JSON with --json.

In a pipe, each row is a line with tabs between its fields. A backslash, tab, line feed or carriage
return within a field is written as in a Python string. A write prints only its number. With --json,
a command that lists things prints one object on each line. Errors and notes go to standard error.

Keys and values are someone's input. So a terminal is shown their control characters as escapes, and
they are never read as markup.

A command asks before it deletes or ends many things only if its input and output are both a
terminal. Otherwise it goes ahead, except for `revert`, which then needs --yes.
"""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Self

_TABLE_ROWS_MAX = 1000  # A longer list is several tables, so that it starts at once.
_CELL_CHARACTERS_MAX = 600  # Longer than any key.
_FIELD_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.on_terminal = sys.stdout.isatty()
        self._write = sys.stdout.buffer.write

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.flush()
        elif issubclass(kind, Exception):  # After a signal, a stalled reader is not waited for.
            with suppress(OSError):  # The first error says more.
                self.flush()

    def flush(self) -> None:
        sys.stdout.buffer.flush()

    def json(self, document: object) -> None:
        """On one line, even if it holds a stored value of several."""
        import msgspec

        line = msgspec.json.format(msgspec.json.encode(document), indent=-1).decode()
        if self.on_terminal and not line.isprintable():
            import json

            line = "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in line)
        self._write(line.encode() + b"\n")

    def number(self, name: str, number: int) -> None:
        if self.as_json:
            self.json({name: number})
        else:
            self._write(f"{name} {number}\n".encode() if self.on_terminal else b"%d\n" % number)

    def size(self, size: int) -> str:
        """A number of bytes, for a row. A pipe gets it exactly."""
        if not self.on_terminal:
            return str(size)
        from rich.filesize import decimal

        return decimal(size)

    def figure(self, number: float) -> str:
        """A count or a rate, for a row."""
        if not self.on_terminal:
            return str(number)
        return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"

    def value(self, value: bytes) -> None:
        if self.on_terminal:
            value = printable(value.removesuffix(b"\n"), keep="\n\t").encode() + b"\n"
        self._write(value)

    def rows(self, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """In a pipe, a line each with tabs between the fields, and no heading."""
        if self.on_terminal:
            rows = iter(rows)
            _print_table(columns, list(islice(rows, _TABLE_ROWS_MAX)) or [["(none)"]])
            while some := list(islice(rows, _TABLE_ROWS_MAX)):
                _print_table(columns, some)
        else:
            for row in rows:
                self.line(row)

    def line(self, row: Sequence[Any]) -> None:
        """A row that cannot wait for the rest of a table."""
        if self.on_terminal:
            self._write("  ".join(map(_cell, row)).encode() + b"\n")
        else:
            self._write(b"\t".join(map(_field, row)) + b"\n")


def printable(text: str | bytes, keep: str = "") -> str:
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def _field(item: object) -> bytes:
    text = item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item)
    return text.translate(_FIELD_ESCAPES).encode(errors="surrogateescape")


def _print_table(columns: Sequence[str], rows: list[Sequence[Any]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(name, overflow="fold") for name in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_cell(item)) for item in row))
    Console().print(table)


def _cell(item: object) -> str:
    text = item if isinstance(item, bytes) else str(item)
    return printable(text[:_CELL_CHARACTERS_MAX]) + "..." * (len(text) > _CELL_CHARACTERS_MAX)
