"""`kvstore import`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, BinaryIO, TypeVar

import click

from kvstore.cli.connecting import connected
from kvstore.cli.options import option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Client

T = TypeVar("T")

_PROGRESS_STEP = 1000


@click.command("import")
@click.argument("file", type=click.File("rb"))
@option(
    "--format",
    type=click.Choice(["jsonl", "etcd", "consul"]),
    help="[default: told from how the file starts]",
)
@option("--dry-run", is_flag=True, help="Check the file and compare it, but write nothing.")
@option("--overwrite", is_flag=True, help="Replace values that differ.")
@option("--skip-leased", is_flag=True, help="Leave out keys that have a lease.")
@connected
def import_(
    db: Client,
    out: Output,
    file: BinaryIO,
    format: str | None,
    dry_run: bool,
    overwrite: bool,
    skip_leased: bool,
) -> None:
    """Load the output of `kvstore export`, `etcdctl get --prefix -w json` or `consul kv export`.

    The whole FILE is checked, and compared with the store, before anything is written. Exits with
    3 if a value differs, unless it may --overwrite. It is safe to run again.
    """
    import sqlite3

    from kvstore.api.errors import KVError
    from kvstore.cli.importing.dumps import Dump
    from kvstore.cli.importing.loading import Loader, RowOutcome
    from kvstore.cli.importing.staging import Staging
    from kvstore.cli.progress import progress

    dump = Dump(file, format, skip_leased)
    loader = Loader(db, overwrite, dump.unit)
    try:
        with closing(Staging()) as staging:
            with progress("Checking", None, "keys") as advance:
                staging.fill(_counted(dump, advance), dump.unit)
            with progress("Comparing", staging.count, "keys") as advance:
                outcomes = loader.compare(staging.batches(), advance)
            if not dry_run:
                with progress("Writing", staging.count, "keys") as advance:
                    outcomes = loader.write(staging.batches(), advance)
    except sqlite3.OperationalError as error:
        raise KVError(f"cannot keep a temporary copy of the file ({error}); set TMPDIR") from None
    if not staging.count and not dump.leased:  # As when the command that feeds a pipe has failed.
        click.echo("Warning: the file has no keys.", err=True)
    if dump.flagged:
        click.echo(
            f"Warning: Consul's flags are not kept; keys with some: {dump.flagged:,}", err=True
        )
    counts = {it.name.lower(): outcomes[it] for it in RowOutcome} | {"leased": dump.leased}
    if out.as_json:
        out.json(counts)
    else:
        said = [f"{count:,} {name}" for name, count in counts.items() if count or name == "created"]
        click.echo("Dry run: " * dry_run + ", ".join(said))


def _counted(items: Iterable[T], advance: Callable[[int], None]) -> Iterator[T]:
    for count, item in enumerate(items, 1):
        yield item
        if count % _PROGRESS_STEP == 0:
            advance(_PROGRESS_STEP)
