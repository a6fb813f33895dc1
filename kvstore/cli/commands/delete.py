"""`kvstore delete`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from kvstore.api.errors import ConditionFailed, quoted
from kvstore.cli import dialogue, selection
from kvstore.cli.commands.keys import fenced, if_revision_option
from kvstore.cli.connecting import connected
from kvstore.cli.options import option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Client


@click.command()
@selection.optional_key
@selection.prefix()
@selection.start
@selection.end
@option("--all", is_flag=True, help="Allow an empty prefix, or a range without both ends.")
@if_revision_option
@dialogue.yes
@dialogue.dry_run
@connected
@fenced
def delete(
    db: Client,
    out: Output,
    key: bytes | None,
    all: bool,
    if_revision: int | None,
    yes: bool,
    dry_run: bool,
    fence: Any,
    **keys: Any,
) -> None:
    """Delete a key, a prefix or a range, and print how many keys there were.

    On a terminal, it asks before it deletes a prefix or a range.

    With --dry-run, it prints each key that it would delete.
    """
    _check(key, all, if_revision, **keys)
    if dry_run:
        _show(db, out, keys if key is None else {"start": key, "end": key + b"\0"}, if_revision)
        return
    if key is None and not yes and dialogue.is_interactive():
        if not (found := _describe(db, keys)):
            out.number("deleted", 0)  # It must not delete, unasked, a key that has come since.
            dialogue.note_if_wildcard(keys["prefix"])
            return
        dialogue.confirm(f"Delete {found}?")
    count = db.delete(key, all=all, if_revision=if_revision, fence=fence, **keys)
    out.number("deleted", count)
    if not count and key and (hint := dialogue.prefix_hint(db, key, "delete --prefix")):
        dialogue.say(f"Note: there is no key {quoted(key)}{hint}.")
    elif not count:
        dialogue.note_if_wildcard(keys["prefix"])


def _check(
    key: bytes | None,
    all: bool,
    if_revision: int | None,
    prefix: bytes | None,
    start: bytes | None,
    end: bytes | None,
) -> None:
    """A node would refuse these too, but only after the question, and never in a dry run."""
    ways = (key is not None) + (prefix is not None) + (start is not None or end is not None)
    if ways > 1 or not (ways or all):
        raise click.UsageError(
            "give a KEY, --prefix, or --start and --end" + ", but only one" * (ways > 1)
        )
    if key is None and not (all or prefix or (start and end is not None)):
        raise click.UsageError("an empty prefix, or a range without both ends, needs --all")
    if key is None and if_revision is not None:
        raise click.UsageError("--if-revision is for one KEY")


def _describe(db: Client, keys: dict[str, Any]) -> str:
    """It is empty if there are no keys."""
    revision = db.txn().revision
    if not (count := db.count(revision=revision, **keys)):
        return ""
    first, last = (
        quoted(
            next(db.list(limit=1, reverse=reverse, keys_only=True, revision=revision, **keys)).key
        )
        for reverse in (False, True)
    )
    return f"the key {first}" if count == 1 else f"{count:,} keys, from {first} to {last}"


def _show(db: Client, out: Output, keys: dict[str, Any], if_revision: int | None) -> None:
    from kvstore.cli.documents import to_json

    count = 0
    if if_revision is not None:
        found = db.entry(keys["start"])
        if (revision := found.revision if found else 0) != if_revision:
            raise ConditionFailed(f"the key's revision is {revision}, so it would not be deleted")
    for entry in db.list(keys_only=True, **keys):
        count += 1
        if out.as_json:
            out.json(to_json(entry))
        else:
            out.line([entry.key])
    out.flush()
    dialogue.say(f"Would delete {dialogue.counted(count, 'key')}. This dry run deleted none.")
