"""`kvstore watch` and `kvstore history`."""

from __future__ import annotations

import os
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import click

from kvstore.api.errors import KeyNotFound, quoted
from kvstore.cli.connecting import connected
from kvstore.cli.options import option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Change, Client

_limit = option("--limit", type=click.IntRange(1), metavar="N", help="Stop after this many.")


@click.command()
@click.argument("key", type=os.fsencode, required=False)
@option("--prefix", type=os.fsencode, metavar="PREFIX", help="Every key that starts with this.")
@option("--start", type=os.fsencode, metavar="KEY", help="The first key of a range.")
@option("--end", type=os.fsencode, metavar="KEY", help="The first key past the range.")
@option("--after", type=click.IntRange(0), metavar="N", help="Start after this revision, not now.")
@option("--initial", is_flag=True, help="First print the entries that are already there.")
@option("--previous", is_flag=True, help="With --json, add the entry that each change replaced.")
@_limit
@connected
def watch(db: Client, out: Output, limit: int | None, **options: Any) -> None:
    """Print the changes to a key, a prefix, a range or everything, as they happen.

    It carries on across failures, with no gap and no repeat.
    """
    from kvstore.cli.documents import to_json

    with db.watch(**options) as changes:
        for change in islice(changes, limit):
            if out.as_json:
                out.json(to_json(change))
            else:
                out.line([change.revision, _event(change), change.key, _value(change)])
            out.flush()


@click.command()
@click.argument("key", type=os.fsencode)
@_limit
@connected
def history(db: Client, out: Output, key: bytes, limit: int | None) -> None:
    """Print a key's changes, newest first. Exits with 1 if none is kept."""
    from kvstore.cli.documents import to_json

    changes = db.history(key, limit=limit)
    if (newest := next(changes, None)) is None:
        raise KeyNotFound(f"there is no history of {quoted(key)}")
    if out.as_json:
        for change in chain([newest], changes):
            out.json(to_json(change))
    else:
        rows = ([c.revision, _event(c), _value(c)] for c in chain([newest], changes))
        out.rows(["revision", "event", "value"], rows)


def _event(change: Change) -> str:
    return "expire" if change.expired else change.event


def _value(change: Change) -> bytes:
    return change.entry.raw if change.entry else b""
