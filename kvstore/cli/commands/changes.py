"""`kvstore watch`, `history` and `log`."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import click

from kvstore.api.errors import KeyNotFound, quoted
from kvstore.cli import dialogue, moments, selection
from kvstore.cli.connecting import administering, connected
from kvstore.cli.options import option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Change, Client
    from kvstore.cli.admin import Admin

_TERMINAL_CHANGES_MAX = 100  # Of `log`, unless it is given a limit.
_MOMENT: dict[str, Any] = {"type": moments.moment, "metavar": "REVISION|TIME"}

_limit = option("--limit", type=click.IntRange(1), metavar="N", help="Stop after this many.")
_long = option("--long", is_flag=True, help="Begin each line with the time and the author.")


@click.command()
@selection.optional_key
@selection.prefix()
@selection.start
@selection.end
@option("--after", type=click.IntRange(0), metavar="N", help="Start after this revision, not now.")
@option("--initial", is_flag=True, help="First print the entries that are already there.")
@option("--previous", is_flag=True, help="With --json, add the entry that each change replaced.")
@_long
@_limit
@connected
def watch(db: Client, out: Output, long: bool, limit: int | None, **options: Any) -> None:
    """Print the changes to a key, a prefix, a range or everything, as they happen.

    It carries on across failures, with no gap and no repeat.

    In a pipe, each line has the revision, the event, the key and the value. The event is put,
    delete or expire.
    """
    from kvstore.cli.documents import to_json

    with db.watch(**options) as changes:
        if (key := options["key"]) and (hint := dialogue.prefix_hint(db, key, "watch --prefix")):
            dialogue.say(f"Note: watching only the one key {quoted(key)}{hint}.")
        dialogue.note_if_wildcard(options["prefix"])
        for change in islice(changes, limit):
            if out.as_json:
                out.json(to_json(change))
            else:
                origin = _time_and_author(change) if long or out.on_terminal else []
                out.line([*origin, change.revision, _event(change), change.key, _value(change)])
            out.flush()


@click.command()
@selection.key
@_long
@_limit
@administering
def history(db: Admin, out: Output, key: bytes, long: bool, limit: int | None) -> None:
    """Print a key's changes, newest first. Exits with 1 if none is kept.

    In a pipe, each line has the revision, the event and the value. A note on standard error says if
    older changes were trimmed.
    """
    from kvstore.api.paths import path_of
    from kvstore.cli.change_pages import ChangePages

    changes = iter(pages := ChangePages(db, path_of("history", key), limit))
    if (newest := next(changes, None)) is None:
        trimmed = ", or it has been trimmed" * pages.is_trimmed
        hint = dialogue.prefix_hint(db, key, "log")
        raise KeyNotFound(f"there is no history of {quoted(key)}{trimmed}{hint}")
    origin = ["time", "by"] if long or out.on_terminal else []
    _print(out, [*origin, "revision", "event", "value"], chain([newest], changes))
    if pages.is_trimmed:
        dialogue.say("Note: older versions of this key were trimmed from the history.")


@click.command()
@selection.prefix_argument
@option("--since", help=f"From {moments.FORMS}.", **_MOMENT)
@option("--until", help="Up to and including this, in the same forms.", **_MOMENT)
@option("--values", is_flag=True, help="Show what was written too.")
@_limit
@administering
def log(
    db: Admin,
    out: Output,
    prefix: bytes | None,
    since: int | float | None,
    until: int | float | None,
    values: bool,
    limit: int | None,
) -> None:
    """List who changed the keys of a prefix, or any key, and when. The newest come first.

    A terminal is shown the newest 100, unless there is a --limit.

    In a pipe, each line has the time, the author, the event, the key and the revision. The author
    is the name of the access token, or - if there was none. Your access token must be able to read
    the whole prefix. A note on standard error says if older changes were trimmed.
    """
    from kvstore.cli.change_pages import ChangePages

    bounds: dict[str, float | None] = {}
    for flag, given in ("--since", since), ("--until", until):
        if isinstance(given, int) and out.on_terminal:
            dialogue.say(f"Note: {flag} {given} is a revision. For an age, write {given}m.")
    bounds |= {"after": max(since - 1, 0)} if isinstance(since, int) else {"since": since}
    bounds |= {"revision": until} if isinstance(until, int) else {"until": until}
    if type(since) is type(until) and (since or 0) > (until or 0):
        raise click.UsageError("--since is later than --until")
    most = limit or (_TERMINAL_CHANGES_MAX if out.on_terminal else None)
    pages = ChangePages(db, "/v1/changes", most, prefix=prefix, keys_only=not values, **bounds)
    _print(out, ["time", "by", "event", "key", "revision", *["value"] * values], pages)
    dialogue.note_if_wildcard(prefix)
    if pages.is_cut_short and not limit:
        dialogue.say(f"Note: these are the newest {most}. For more, use --limit or a pipe.")
    elif pages.is_trimmed:
        dialogue.say("Note: any older changes have been trimmed from the history.")


def _print(out: Output, columns: list[str], changes: Iterable[Change]) -> None:
    from kvstore.cli.documents import to_json

    def row(change: Change) -> list[object]:
        time, by = _time_and_author(change)
        cells = {"time": time, "by": by, "event": _event(change), "value": _value(change)}
        return [cells[name] if name in cells else getattr(change, name) for name in columns]

    if out.as_json:
        for change in changes:
            out.json(to_json(change))
    else:
        out.rows(columns, map(row, changes))
    out.flush()


def _time_and_author(change: Change) -> list[str]:
    return [moments.time_of(change.timestamp), change.by or "-"]


def _event(change: Change) -> str:
    return "expire" if change.expired else change.event


def _value(change: Change) -> bytes:
    return change.entry.raw if change.entry else b""
