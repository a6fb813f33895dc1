"""Read what `revert --from` goes back to, in the form in which a cluster would list it."""

from collections.abc import Sequence
from pathlib import Path

import click
import msgspec

from kvstore import Client, Entry
from kvstore.backup import past
from kvstore.backup.encryption import Identity
from kvstore.backup.replay import At
from kvstore.cli.backups.sources import BackupFile, find_source, refusing, scratch_for
from kvstore.client.results import WireEntry
from kvstore.frontends.rest import encoding
from kvstore.state.keys import Record


def read_past(
    db: Client,
    text: str,
    cluster: str | None,
    identities: Sequence[Identity],
    prefix: bytes,
    to: int | float,
) -> tuple[int, list[Entry]]:
    """Returns the source's revision at that point, and its entries under the prefix."""
    live_cluster, at = db.status()["cluster"], At.of(to)
    with refusing("revert"):
        source = find_source(text, cluster)
        if isinstance(source, Path):
            raise click.UsageError(f"{source} is a data directory; give a backup or an archive")
        with scratch_for(source) as scratch:
            if isinstance(source, BackupFile):
                with source.open(identities, "Reading") as file:
                    found = past.from_backup(file, at, prefix, scratch)
            else:
                chosen = live_cluster if live_cluster in source.clusters else source.choose()
                with source.open(chosen, identities, "Reading") as archive:
                    found = past.from_archive(archive, at, prefix, scratch)
    if found.cluster != live_cluster:
        click.echo(f"Note: these keys are from another cluster, {found.cluster}.", err=True)
    return found.revision, list(map(_to_entry, found.records))


def _to_entry(record: Record) -> Entry:
    reply = msgspec.json.encode(encoding.entry(record))
    return msgspec.json.decode(reply, type=WireEntry).to_entry()
