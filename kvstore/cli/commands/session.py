"""`kvstore session get`, `put`, `delete` and `list`."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kvstore.api.errors import KeyNotFound, quoted
from kvstore.cli import dialogue, inputs
from kvstore.cli.connecting import connected
from kvstore.cli.options import option
from kvstore.cli.output import Output
from kvstore.client.errors import UnseenVersions

if TYPE_CHECKING:
    from kvstore import Client, Session

_id = click.argument("id", metavar="SESSION", type=os.fsencode)
_key = click.argument("key", type=os.fsencode)


def _in_session(command: Callable[..., None]) -> Callable[..., None]:
    """Call `command` with a `Session` in place of the client, and keep its memory if asked to."""

    @option(
        "--session-token-file",
        "file",
        type=click.Path(dir_okay=False, writable=True, path_type=Path),
        help="Keep the session's token here, so that no later command sees older data, and a "
        "write replaces only what was read.",
    )
    @wraps(command)
    def run(db: Client, out: Output, id: bytes, file: Path | None, **arguments: Any) -> None:
        from kvstore.cli.session_files import resumed

        try:
            with resumed(db, id, file) if file else nullcontext(db.session(id)) as session:
                command(session, out, **arguments)
        except UnseenVersions:
            raise UnseenVersions(
                "this write could discard versions that you were not shown; nothing was changed. "
                "First run `session get` with --versions, or with --latest-wins"
            ) from None

    return run


@click.group()
def session() -> None:
    """Read and write sessions, which need only one node.

    Each command starts afresh, so after a change of node it may see older data than the last one
    did. With --session-token-file PATH it keeps its position in that file, and exits with 4 rather
    than go back. The file is for one command at a time. Delete it to start again.

    Use that flag to read a value, change it and write it back. The reads are then kept in
    PATH.reads, and a write replaces only the versions that the last read of its key found. If that
    read showed only the latest of several, the write exits with 6. Run `get` with --versions to see
    them all, or with --latest-wins to give the others up.
    """


@session.command()
@_id
@_key
@option("--versions", is_flag=True, help="Print every concurrent version, the latest first.")
@option("--latest-wins", is_flag=True, help="Let the next write discard the other versions.")
@connected
@_in_session
def get(session: Session, out: Output, key: bytes, versions: bool, latest_wins: bool) -> None:
    """Print a key's latest value. Exits with 1 if there is no such key."""
    from kvstore.cli.documents import to_json
    from kvstore.cli.session_files import reads_of

    if not (found := session.versions(key)):
        raise KeyNotFound(f"the session has no key {quoted(key)}")
    if len({(it.type, it.raw) for it in found}) > 1 and not (versions or latest_wins):
        reads_of(session).hide(key)
    if out.as_json:
        for version in found if versions else found[:1]:
            out.json(to_json(version))
    elif versions:
        out.rows(["timestamp", "value"], ((it.timestamp, it.raw) for it in found))
    else:
        out.value(found[0].raw)
        if len(found) > 1:
            click.echo(f"Note: the latest of {len(found)} versions; see --versions", err=True)


@session.command()
@_id
@_key
@inputs.value
@inputs.kind
@inputs.ttl
@connected
@_in_session
def put(
    session: Session, out: Output, key: bytes, value: bytes, kind: str | None, ttl: float | None
) -> None:
    """Store VALUE, or else standard input, and print how many disks have it."""
    out.number("copies", session.put(key, inputs.value_of(value, kind), ttl=ttl))


@session.command()
@_id
@click.argument("key", type=os.fsencode, required=False)
@option("--all", is_flag=True, help="Every key of the session.")
@dialogue.yes
@connected
@_in_session
def delete(session: Session, out: Output, key: bytes | None, all: bool, yes: bool) -> None:
    """Delete a key or the whole session, and print how many disks know of it."""
    if all == (key is not None):
        raise click.UsageError("give a KEY, or --all")
    if all and not yes and dialogue.is_interactive():
        dialogue.confirm("Delete every key of the session? Sessions have no history to revert to.")
    out.number("copies", session.clear() if key is None else session.delete(key))


@session.command("list")
@_id
@connected
@_in_session
def list_(session: Session, out: Output) -> None:
    """List a session's keys, each with its latest value."""
    from kvstore.cli.documents import to_json

    if out.as_json:
        for version in session.list():
            out.json(to_json(version))
    else:
        columns = ["key", "value", "type", "conflicts"] if out.on_terminal else ["key", "value"]
        rows = ((it.key, it.raw, it.type, it.conflicts) for it in session.list())
        out.rows(columns, (row[: len(columns)] for row in rows))
