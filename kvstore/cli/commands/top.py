"""`kvstore top`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from kvstore.api import limits
from kvstore.cli import options
from kvstore.cli.connecting import connected
from kvstore.cli.options import option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Client

# For each list of the reply: the heading of its names, and its fields with their headings.
_TABLES = {
    "keys": ("busiest keys", {"reads": "reads/s", "writes": "writes/s"}),
    "tokens": ("busiest tokens", {"operations": "operations/s", "refused": "refused/s"}),
    "waits": ("keys and locks waited for", {"count": "waits", "waited": "seconds"}),
    "conflicts": ("keys with conflicts", {"count": "conflicts"}),
}


@click.command()
# It has no variable, because one that was set for `kvstore log` would reach too far back.
@click.option(
    "--since",
    type=options.seconds,
    default="10s",
    metavar="DURATION",
    help="How far back to look, up to 1m.",
)
@option(
    "--limit",
    type=click.IntRange(1, limits.TOP_ROWS_MAX),
    default=10,
    metavar="N",
    help="Rows in each table.",
)
@connected
def top(db: Client, out: Output, since: float, limit: int) -> None:
    """Show the busiest keys and tokens, and the keys that cause most waits and conflicts.

    It covers the whole cluster. The rates are estimates, from samples. A token that is not an
    admin's sees only itself, and the keys that it may read.

    Each node takes about 250 samples a second, so the figure for a key with under a thousandth of
    the traffic is rough. A wait is for a transaction's lock or a named lock. A conflict is a
    transaction that was aborted over a key, or a write whose condition on it was false. A range
    counts under its first key, a queue under its name, and a session only toward its token.

    In a pipe, each row begins with its table's name: keys, tokens, waits or conflicts.
    """
    if not 1 <= since <= limits.TOP_SECONDS_MAX:
        raise click.UsageError(f"--since is 1 to {limits.TOP_SECONDS_MAX} seconds")
    found = db.top(seconds=round(since), limit=limit)
    if out.as_json:
        out.json(found)
    else:
        for table, (title, fields) in _TABLES.items():
            rows = [
                [_name_of(row), *(out.figure(row[it]) for it in fields)] for row in found[table]
            ]
            if not out.on_terminal:
                out.rows([], ([table, *row] for row in rows))
                continue
            out.rows([title, *fields.values()], rows)
            out.line([])
            out.flush()
    if missing := found["missing"]:
        click.echo(f"Warning: this leaves out nodes {missing}, which did not answer.", err=True)


def _name_of(row: dict[str, Any]) -> str | bytes:
    from kvstore.cli.admin import name_in

    if "id" not in row:
        return name_in(row, "key")
    return f"{row['name'] or '-'} ({row['id']})" if row["id"] else "(no token)"
