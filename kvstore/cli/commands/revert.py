"""`kvstore revert`."""

from __future__ import annotations

import sys
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from kvstore.api.errors import Forbidden, HistoryTrimmed, KeyNotFound, KVError, quoted
from kvstore.cli import dialogue, moments, require_unix, selection
from kvstore.cli.backups.flags import cluster_option, identity_option
from kvstore.cli.connecting import administering
from kvstore.cli.options import option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Entry
    from kvstore.backup.encryption import Identity
    from kvstore.cli.admin import Admin
    from kvstore.cli.revert_plan import RevertPlan

_MOMENT = "REVISION|TIME"


_REVERT_DETAILS = """
A revert is a new write, so watchers see it and it can be reverted in turn. It takes up to 10,000
changed keys and 16 MiB. Without a terminal, it needs --yes or --dry-run.

In --to, digits alone are always a revision. A time means the last revision at or before it on the
cluster's clock, and must be in the past. A time with no zone is local, and is refused if a change
of the clocks repeats or skips it. A date alone is local midnight.

--only keeps later changes to other keys, and leaves queues as they are. If one of the transaction's
own keys has changed since, it names that key and exits with 3. With a KEY or --prefix it undoes
only that part, and an access token that may not read every key must give one.

Use --from if the cluster's own history no longer reaches far enough. The past is then rebuilt in
TMPDIR, which needs room for all the data. Of several clusters' archives it takes the live
cluster's, unless you give --cluster.

Keys with a ttl or a lease are skipped because they have an owner, whom a revert must neither rob
nor outlast. A key that was permanent is restored as permanent.
"""


@click.command(epilog=_REVERT_DETAILS)
@selection.optional_key
@selection.prefix()
@option("--to", type=moments.moment, metavar=_MOMENT, help=f"Either {moments.FORMS}.")
@option("--only", type=click.IntRange(1), metavar="REVISION", help="Undo just this transaction.")
@option("--from", "source", metavar="SOURCE", help="Take the past from this backup or archive.")
@identity_option
@cluster_option
@dialogue.yes
@dialogue.dry_run
@administering
def revert(
    db: Admin,
    out: Output,
    key: bytes | None,
    prefix: bytes | None,
    to: int | float | None,
    only: int | None,
    source: str | None,
    identities: list[Identity],
    cluster: str | None,
    yes: bool,
    dry_run: bool,
) -> None:
    """Put keys back as they were, in one transaction, after showing what that changes.

    \b
    kvstore revert KEY                     undo the last change to one key
    kvstore revert --prefix app/ --to 10m  go back to a time, for a prefix or a KEY
    kvstore revert --only 42               undo one transaction, and keep later ones

    Exits with 3, and changes nothing, if those keys change in between. A key that then had a ttl
    or a lease is skipped, as is a new key that has one.
    """
    from kvstore.cli import revert_plan
    from kvstore.client.core.encoding import to_bytes

    _check(key, prefix, to, only, source, cluster)
    keys = {"prefix": prefix or b""} if key is None else revert_plan.only_key(key)
    if only is not None:
        plan, aim = _undoing(db, keys, only), f"changed by revision {only}"
    else:
        if source is not None:
            require_unix("`kvstore revert --from`")
            from kvstore.cli.backups.reverting import read_past

            assert to is not None
            target, past = read_past(db, source, cluster, identities, key or prefix or b"", to)
            past = [entry for entry in past if key in (None, to_bytes(entry.key))]
        else:
            point = _before_last_change(db, key or b"") if to is None else to
            target, past = _read_history(db, keys, point)
        plan, aim = revert_plan.back_to(db, keys, past), f"to revision {target}"
    _show(out, plan)
    if not (count := len(plan.operations)):
        hint = dialogue.prefix_hint(db, key, "revert --prefix") if key else ""
        since = f"since revision {target}" if only is None else f"of revision {only}"
        dialogue.say(f"Nothing to revert {since}{hint}.")
        dialogue.note_if_wildcard(prefix)
        return
    if isinstance(to, int):
        _explain_revision(db, to, is_ours=source is None, had_keys=bool(past))
    actions = Counter(change.action for change in plan.changes)
    parts = ", ".join(f"{action} {number:,}" for action, number in sorted(actions.items()))
    summary = f"{dialogue.counted(count, 'key')} {aim} ({parts})"
    if dry_run:
        dialogue.say(f"Would revert {summary}.")
        return
    if not yes:
        if not sys.stdin.isatty():
            raise click.UsageError("there is no terminal to ask on; add --yes or --dry-run")
        dialogue.confirm(f"Revert {summary}?")
    revision = plan.commit(db)
    undo = f"--to {revision - 1}" if only is None else f"--only {revision}"
    dialogue.say(f"Reverted {summary}. To undo that, use {undo}.")


def _check(
    key: bytes | None,
    prefix: bytes | None,
    to: float | None,
    only: int | None,
    source: str | None,
    cluster: str | None,
) -> None:
    faults = {
        "the KEY is empty": key == b"",
        "give a KEY or --prefix, not both": key is not None and prefix is not None,
        "give a KEY, --prefix or --only": key is None and prefix is None and only is None,
        "give --to or --only, not both": to is not None and only is not None,
        "--prefix needs --to or --only": key is None and to is None and only is None,
        "--from needs --to": source is not None and to is None,
        "--cluster is for --from": bool(cluster) and source is None,
    }
    if fault := next((text for text, is_made in faults.items() if is_made), None):
        raise click.UsageError(fault)


def _undoing(db: Admin, keys: dict[str, Any], revision: int) -> RevertPlan:
    from kvstore.cli.revert_plan import undoing

    try:
        return undoing(db, keys, revision)
    except Forbidden as error:
        raise Forbidden(f"{error.message}; name the keys that it may with --prefix") from None


def _before_last_change(db: Admin, key: bytes) -> int:
    if (last := next(db.history(key, limit=1), None)) is None:
        hint = dialogue.prefix_hint(db, key, "revert --prefix")
        raise KeyNotFound(f"there is no history of {quoted(key)}{hint}")
    return last.revision - 1


def _read_history(db: Admin, keys: dict[str, Any], to: int | float) -> tuple[int, list[Entry]]:
    try:
        target = to if isinstance(to, int) else db.revision_at(to)
        return target, list(db.list(revision=target, **keys))
    except HistoryTrimmed as error:
        raise HistoryTrimmed(f"{error.message}; name a backup or an archive with --from") from None


def _explain_revision(db: Admin, revision: int, is_ours: bool, had_keys: bool) -> None:
    """A number that has lost its unit is still a revision, and most likely a very early one."""
    from kvstore.cli.change_pages import ChangePages

    age = ""
    with suppress(KVError):  # The token may not be allowed to look at every key.
        query = {"after": max(revision - 1, 0), "revision": revision, "keys_only": True}
        for change in ChangePages(db, "/v1/changes", 1, **query) if is_ours else ():
            age = f", from {moments.age_of(change.timestamp or '')}"
    loss = " None of these keys existed then, so all are deleted." * (not had_keys)
    dialogue.say(
        f"Note: --to {revision} is revision {revision}{age}.{loss} "
        f"For {revision} minutes ago, write --to {revision}m."
    )


def _show(out: Output, plan: RevertPlan) -> None:
    from kvstore.cli.documents import to_json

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
