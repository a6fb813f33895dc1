"""`kvstore backup`, `verify` and `restore`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from kvstore.api.addresses import NODE_ID_MAX
from kvstore.cli.commands.revert import moment
from kvstore.cli.connecting import administering
from kvstore.cli.options import option
from kvstore.cli.output import Output, printable

if TYPE_CHECKING:
    from kvstore.backup.manifest import Manifest
    from kvstore.cli.admin import Admin

at_option = option(
    "--at",
    type=moment,
    metavar="REVISION|TIME",
    help="Rewind the keys to a revision (42), an age (10m) or a time (2030-01-31T14:05Z).",
)
keep_tokens_option = option(
    "--keep-tokens", is_flag=True, help="Keep the source's access tokens, and list them."
)
new_tokens_option = option(
    "--new-tokens", is_flag=True, help="End all access tokens, and print a new admin token."
)
_json_option = option("--json", "as_json", is_flag=True, help="Print JSON.")

_NEXT_STEPS = """\
Restored the keys of revision {old_revision} into {data}, as node {node} of new cluster {cluster}.
Stop every node of the old cluster. Then start this one:
  kvstore serve --id {node} --data {data} --cluster {cluster}
and on each other machine, with an id of its own and an empty directory:
  kvstore serve --id ID --data DIR --cluster {cluster} --join URL_OF_THIS_NODE
Beyond loopback, add each node's --settings. Keep --cluster for every later start."""

_SURVIVORS = (
    "Note: this is what one node had, committed or not. Another survivor may hold more: "
    "prefer the one that reached the highest epoch, and then the highest revision."
)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, readable=False, path_type=Path))
@administering
def backup(db: Admin, out: Output, file: Path) -> None:
    """Save keys, history and sessions to FILE, while writes go on.

    Each URL is tried in turn. FILE appears, or is replaced, only once the new backup is whole,
    verified and synced.
    """
    from kvstore.cli.backup_files import fetch

    if file == Path("-") or (file.exists() and not file.is_file()):
        raise click.UsageError("FILE must be a regular file; for a stream, use GET /v1/backup")
    manifest = fetch(db, file)
    if out.as_json:
        out.json(manifest)
    else:
        size = file.stat().st_size
        out.line([f"Saved revision {manifest.revision} to {file}, {size:,} bytes."])
    if manifest.left_out:
        click.echo(f"Warning: left out {_left_out(manifest)}.", err=True)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@_json_option
def verify(file: Path, as_json: bool) -> None:
    """Check every byte of a backup, and show its manifest and what `restore --at` can reach."""
    from kvstore.cli.backup_files import check

    manifest = check(file)
    if as_json:
        with Output(as_json) as out:
            out.json(manifest)
    else:
        click.echo(f"{printable(str(file))} is whole.")
        for name, text in _describe(manifest):
            click.echo(f"{name:<12} {printable(text)}")


@click.command()
@click.argument("source", metavar="FILE_OR_DATA_DIR", type=click.Path(exists=True, path_type=Path))
@option("--data", type=click.Path(path_type=Path), required=True, help="A new or empty directory.")
@option("--id", "node", type=click.IntRange(0, NODE_ID_MAX), default=1, help="The new node.")
@at_option
@keep_tokens_option
@new_tokens_option
@_json_option
def restore(
    source: Path,
    data: Path,
    node: int,
    at: int | float | None,
    keep_tokens: bool,
    new_tokens: bool,
    as_json: bool,
) -> None:
    """Found a one-node cluster from a backup, or from a stopped node's data directory.

    It never overwrites data, and leaves nothing behind if it fails. Leases and locks end.
    A source that has access tokens needs --keep-tokens or --new-tokens.
    """
    import shlex

    from kvstore.cli import backup_files

    restored = backup_files.restore(source, data, node, at, keep_tokens, new_tokens)
    if as_json:
        with Output(as_json) as out:
            out.json(restored._asdict())
    else:
        click.echo(_NEXT_STEPS.format(**restored._asdict(), node=node, data=shlex.quote(str(data))))
        backup_files.show_tokens(restored)
    if source.is_dir():
        click.echo(_SURVIVORS, err=True)


def _describe(manifest: Manifest) -> list[tuple[str, str]]:
    from kvstore.backup.manifest import time_text

    taken = time_text(manifest.taken_ms)
    since = time_text(manifest.oldest_ms + 1) if manifest.oldest_ms else "the cluster's founding"
    lines = [
        ("cluster", manifest.cluster),
        ("taken", f"{taken} by node {manifest.taken_by}, release {manifest.release}"),
        ("revision", str(manifest.revision)),
        ("--at", f"revisions {manifest.oldest_revision} to {manifest.revision}"),
        ("", f"times from {since} to {taken}"),
    ]
    for node in manifest.nodes:
        state = f"log index {node.index}, digest {node.digest:016x}"
        lines.append((f"node {node.id}", f"{state}, {node.in_flight} session messages in flight"))
    if manifest.left_out:
        lines.append(("left out", _left_out(manifest)))
    return lines


def _left_out(manifest: Manifest) -> str:
    nodes = ", ".join(f"node {node}" for node in manifest.left_out)
    return f"{nodes}: not reached, so session writes that no other node had are missing"
