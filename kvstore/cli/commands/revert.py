"""`kvstore revert`."""

from __future__ import annotations

import os
import sys
import time
from datetime import datetime
from typing import TYPE_CHECKING

import click

from kvstore.api.errors import HistoryTrimmed
from kvstore.cli import options, require_unix
from kvstore.cli.backups.flags import cluster_option, identity_option
from kvstore.cli.connecting import connected
from kvstore.cli.options import option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Client, Entry
    from kvstore.backup.encryption import Identity

_FORMS = "a revision (42), an age (10m), a date and time (2030-01-31T14:05Z) or @UNIX_SECONDS"


def moment(text: str) -> int | float:
    """A revision as an `int`, or a time in Unix seconds as a `float`."""
    if (text := text.strip()).isascii() and text.isdigit():
        return int(text)
    if not 0 <= (seconds := _seconds(text)) <= time.time():
        raise ValueError(f"{text!r} is not in the past, since 1970")
    return seconds


def _seconds(text: str) -> float:
    try:
        if text.startswith("@"):
            return float(text[1:])
        if text[-1:].islower():
            return time.time() - options.duration(text) / 1000
        when = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not {_FORMS}") from None
    if when.timestamp() != when.replace(fold=1).timestamp():
        raise ValueError(f"the local clocks changed around {text}; add an offset such as +01:00")
    return when.timestamp()


@click.command()
@option("--prefix", type=os.fsencode, required=True, metavar="PREFIX", help="The keys to revert.")
@option("--to", type=moment, required=True, metavar="REVISION|TIME", help=f"Either {_FORMS}.")
@option("--from", "source", metavar="SOURCE", help="Take the past from this backup or archive.")
@identity_option
@cluster_option
@option("--yes", is_flag=True, help="Do not ask.")
@option("--dry-run", is_flag=True, help="Only show what would change.")
@connected
def revert(
    db: Client,
    out: Output,
    prefix: bytes,
    to: int | float,
    source: str | None,
    identities: list[Identity],
    cluster: str | None,
    yes: bool,
    dry_run: bool,
) -> None:
    """Put a prefix back as it was, in one transaction, after showing what that changes.

    Exits with 3, and changes nothing, if the prefix changes in between. A key that then had a ttl
    or a lease is skipped, as is a new key that has one.
    """
    from kvstore.cli.documents import to_json
    from kvstore.cli.revert_plan import RevertPlan

    if source is not None:
        require_unix("`kvstore revert --from`")
        from kvstore.cli.backups.reverting import read_past

        target, past = read_past(db, source, cluster, identities, prefix, to)
    elif cluster:
        raise click.UsageError("--cluster is for --from")
    else:
        target, past = _read_history(db, prefix, to)
    plan = RevertPlan(db, prefix, past)
    if out.as_json:
        for change in plan.changes:
            out.json(to_json(change._asdict()))
    else:
        rows = (
            [action, key, now.raw if now else b"", then.raw if then else b""]
            for action, key, now, then in plan.changes
        )
        out.rows(["action", "key", "now", "then"], rows)
    out.flush()
    count = len(plan.operations)
    summary = f"{count:,} key{'s' * (count != 1)} to revision {target}"
    if not count:
        click.echo(f"Nothing to revert since revision {target}.", err=True)
    elif dry_run:
        click.echo(f"Would revert {summary}.", err=True)
    else:
        if not yes:
            _confirm(f"Revert {summary}?")
        revision = plan.commit()
        click.echo(f"Reverted {summary}. To undo that, use --to {revision - 1}.", err=True)


def _read_history(db: Client, prefix: bytes, to: int | float) -> tuple[int, list[Entry]]:
    try:
        target = to if isinstance(to, int) else db.revision_at(to)
        return target, list(db.list(prefix, revision=target))
    except HistoryTrimmed as error:
        raise HistoryTrimmed(f"{error.message}; name a backup or an archive with --from") from None


def _confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise click.UsageError("there is no terminal to ask on; add --yes or --dry-run")
    click.confirm(question, abort=True, err=True)
