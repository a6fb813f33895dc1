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


_IMPORT_DETAILS = """
In JSON Lines, `{"key": K, "value": V}` on each line is enough. Such a file may have any length,
because it is copied to TMPDIR. The other two formats are read into memory, and their values become
text, or bytes if they are not UTF-8. etcd's output is refused if it is partial, as from --limit,
--count-only or --keys-only. Consul's flags are dropped, with a warning.

A malformed, repeated or overlong key gives exit code 2, and nothing is written. So does a key with
a lease, because its owner could not renew it, unless you give --skip-leased.

A key that is already there with the same bytes and type is left unchanged. One that expires on only
one side counts as different. A key with an `expires` gets the time that is left by this machine's
clock, and is left out if that has passed.

Keys are written in transactions of up to 1 MiB, so readers can see an import half done. Without
--overwrite, a different value that another client stores meanwhile stays, and the import stops with
3. If the cluster becomes unavailable after some keys were written, the exit code is 5.
"""


@click.command("import", epilog=_IMPORT_DETAILS)
@click.argument("file", type=click.File("rb"))
@option(
    "--format",
    type=click.Choice(["jsonl", "etcd", "consul"]),
    help="Without this, the start of the file tells which it is.",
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
