"""`kvstore du`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

from kvstore.cli import selection
from kvstore.cli.connecting import administering
from kvstore.cli.options import option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore.cli.admin import Admin

_ROWS_ON_TERMINAL = 30
_SMALL_SHARE = (
    200  # Of more names than fit in a page, those under this part of the total are small.
)


@click.command()
@selection.prefix_argument
@option("--delimiter", type=os.fsencode, default="/", metavar="TEXT", help="What ends a folder.")
@option("--limit", type=click.IntRange(1), metavar="N", help="Show this many. A terminal gets 30.")
@click.option("--all", "everything", is_flag=True, help="Show the small ones too. It may be slow.")
@administering
def du(
    db: Admin,
    out: Output,
    prefix: bytes | None,
    delimiter: bytes,
    limit: int | None,
    everything: bool,
) -> None:
    """Show the size of each folder and key directly under PREFIX, largest first.

    A size is the bytes of the keys and their values, without their history. If there are more than
    1,000 names, those with under 0.5% of the bytes are only added up.

    In a pipe, each line has the bytes, the number of keys and the name.
    """
    from kvstore.cli.admin import name_in

    total, rows = _measure(db, prefix or b"", delimiter, everything)
    rows.sort(key=lambda row: -row["bytes"])
    if limit or (out.on_terminal and not (everything or out.as_json)):
        del rows[limit or _ROWS_ON_TERMINAL :]
    others = {field: total[field] - sum(row[field] for row in rows) for field in ("count", "bytes")}
    if out.as_json:
        for row in rows:
            out.json(row)
    else:
        lines = [(row, name_in(row, "prefix") or name_in(row, "key")) for row in rows]
        if out.on_terminal:
            lines += [(others, b"(smaller ones)")] * bool(others["count"]) + [(total, b"(total)")]
        out.rows(
            ["size", "keys", "name"],
            ((out.size(row["bytes"]), out.figure(row["count"]), name) for row, name in lines),
        )
    if others["count"] and (out.as_json or not out.on_terminal):
        left_out = f"{others['count']:,} keys with {others['bytes']:,} bytes"
        click.echo(f"Note: {left_out} are in smaller ones, which are not shown.", err=True)


def _measure(
    db: Admin, prefix: bytes, delimiter: bytes, everything: bool
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The prefix's total, and a row for each key and folder, all at one revision."""
    page = db.read("/v1/kv", prefix=prefix, delimiter=delimiter, keys_only=True)
    total, rows = page["total"], _rows_of(page)
    min_bytes = total["bytes"] // _SMALL_SHARE if page["cursor"] and not everything else 0
    while page["cursor"]:
        page = db.read("/v1/kv", cursor=page["cursor"], keys_only=True, min_bytes=min_bytes)
        rows += _rows_of(page)
    return total, [row for row in rows if row["bytes"] >= min_bytes]


def _rows_of(page: dict[str, Any]) -> list[dict[str, Any]]:
    keys = [
        {field: entry[field] for field in ("key", "key_base64") if field in entry}
        | {"count": 1, "bytes": entry["bytes"]}
        for entry in page["entries"]
    ]
    return [*page["folders"], *keys]
