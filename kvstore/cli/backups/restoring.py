"""Restore from whatever a source turns out to be, and show what became of its tokens."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import to_builtins

from kvstore.api.addresses import Address
from kvstore.backup.encryption import Identity
from kvstore.backup.replay import At
from kvstore.backup.restore import (
    Restored,
    Tokens,
    from_archive,
    from_backup,
    from_copy,
    from_directory,
)
from kvstore.cli.backups.sources import BackupFile, find_source, refusing
from kvstore.cli.commands.tokens import print_tokens
from kvstore.cli.output import Output
from kvstore.cli.progress import progress, spinner

if TYPE_CHECKING:
    from kvstore.cli.moving.connection import Credentials

_SURVIVORS = (
    "Note: this is what one node had, committed or not. Another survivor may hold more: "
    "prefer the one that reached the highest epoch, and then the highest revision."
)


def restore(
    text: str,
    target: Path,
    node: int,
    *,
    at: int | float | None,
    keep_tokens: bool,
    new_tokens: bool,
    allow_missed_revocations: bool,
    cluster: str | None,
    identities: Sequence[Identity],
) -> Restored:
    if keep_tokens and new_tokens:
        raise click.UsageError("give --keep-tokens or --new-tokens, not both")
    keep = Tokens.KEEP_UNCHECKED if allow_missed_revocations else Tokens.KEEP
    tokens = keep if keep_tokens else Tokens.NEW if new_tokens else None
    point = None if at is None else At.of(at)
    with refusing("restore"):
        source = find_source(text, cluster)
        if isinstance(source, Path):
            with spinner("Restoring"):
                restored = from_directory(source, target, node, point, tokens)
            click.echo(_SURVIVORS, err=True)
            return restored
        if isinstance(source, BackupFile):
            with source.open(identities, "Restoring") as file:
                return from_backup(file, target, node, point, tokens)
        with source.open(source.choose(), identities, "Restoring") as archive:
            return from_archive(archive, target, node, point, tokens)


def move_in(
    address: Address, credentials: "Credentials", target: Path, node: int, new_tokens: bool
) -> Restored:
    from kvstore.cli.moving.connection import EtcdConnection
    from kvstore.cli.moving.source import EtcdSource

    with (
        refusing("restore"),
        closing(EtcdConnection(address, credentials)) as etcd,
        progress("Copying", None, "keys") as advance,
    ):
        tokens = Tokens.NEW if new_tokens else None
        return from_copy(EtcdSource(etcd, advance), target, node, tokens)


def show_tokens(restored: Restored) -> None:
    if secret := restored.admin_token:
        click.echo("Every old token has ended. This is the new admin token, shown only once:")
        click.echo(f"  {secret}")
    elif restored.tokens:
        from kvstore.frontends.rest import encoding  # Other commands need not load the server.

        click.echo("These tokens work again. Revoke any that has been revoked since:")
        with Output(as_json=False) as out:
            print_tokens(out, to_builtins([*map(encoding.token, restored.tokens)]))
