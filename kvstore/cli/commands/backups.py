"""`kvstore backup`, `verify` and `restore`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kvstore.api.addresses import NODE_ID_MAX, Address
from kvstore.api.addresses import parse as parse_address
from kvstore.cli.commands.revert import moment
from kvstore.cli.connecting import administering
from kvstore.cli.options import F, option
from kvstore.cli.output import Output, printable

if TYPE_CHECKING:
    from kvstore.backup.manifest import Manifest
    from kvstore.cli.admin import Admin
    from kvstore.cli.moving.connection import Credentials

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

_ETCD, _ETCD_PORT = "etcd://", 2379

_RESTORED = """\
Restored the keys of revision {old_revision} into {data}, as node {node} of new cluster {cluster}.
Stop every node of the old cluster. Then start this one:
"""
_MOVED = """\
Copied etcd's keys and leases into {data}, as node {node} of new cluster {cluster}.
etcd's users and roles are not copied. Stop every member of etcd. Then start this node:
"""
_NEXT_STEPS = """\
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


def _source(context: click.Context, parameter: click.Parameter, text: str) -> Path | Address:
    if not text.startswith(_ETCD):
        click.Path(exists=True).convert(text, parameter, context)
        return Path(text)
    place = text.removeprefix(_ETCD).removesuffix("/")
    if set(place) & set("@/,"):  # The message must not repeat a password.
        raise click.BadParameter("give one member as etcd://HOST:PORT, and any user with --user")
    try:
        return parse_address(place if ":" in place.rpartition("]")[2] else f"{place}:{_ETCD_PORT}")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _etcdctl_option(name: str, metavar: str, help: str) -> Callable[[F], F]:
    variable = f"ETCDCTL_{name.upper()}"
    return click.option(f"--{name}", metavar=metavar, help=help, envvar=variable, show_envvar=True)


@click.command()
@click.argument("source", callback=_source)
@option("--data", type=click.Path(path_type=Path), required=True, help="A new or empty directory.")
@option("--id", "node", type=click.IntRange(0, NODE_ID_MAX), default=1, help="The new node.")
@at_option
@keep_tokens_option
@new_tokens_option
@_etcdctl_option("cacert", "FILE", "The CA of etcd's certificate. It turns on TLS.")
@_etcdctl_option("cert", "FILE", "A client certificate for etcd.")
@_etcdctl_option("key", "FILE", "That certificate's key.")
@_etcdctl_option("user", "NAME[:PASSWORD]", "A user of etcd who may read everything.")
@_etcdctl_option("password", "PASSWORD", "That user's password. Without one, it is asked for.")
@_json_option
def restore(
    source: Path | Address,
    data: Path,
    node: int,
    at: int | float | None,
    keep_tokens: bool,
    new_tokens: bool,
    as_json: bool,
    **etcdctl: str | None,
) -> None:
    """Found a one-node cluster from a backup, a stopped node's data directory, or etcd://HOST:PORT.

    It never overwrites data, and leaves nothing behind if it fails. Leases and locks end, except
    those of etcd. A source that has access tokens needs --keep-tokens or --new-tokens.
    """
    import shlex

    from kvstore.cli import backup_files

    if isinstance(source, Path):
        restored = backup_files.restore(source, data, node, at, keep_tokens, new_tokens)
    elif at is not None or keep_tokens:
        raise click.UsageError(
            "etcd is copied as it is now, with no users; leave out --at and --keep-tokens"
        )
    else:
        restored = backup_files.move_in(source, _credentials(etcdctl), data, node, new_tokens)
    if as_json:
        with Output(as_json) as out:
            out.json(restored._asdict())
    else:
        text = (_RESTORED if isinstance(source, Path) else _MOVED) + _NEXT_STEPS
        click.echo(text.format(**restored._asdict(), node=node, data=shlex.quote(str(data))))
        backup_files.show_tokens(restored)
    if isinstance(source, Path) and source.is_dir():
        click.echo(_SURVIVORS, err=True)


def _credentials(flags: dict[str, str | None]) -> Credentials:
    """As etcdctl reads them."""
    from kvstore.cli.moving.connection import Credentials

    given = Credentials(**flags)
    if not given.user or given.password:
        return given
    user, has_password, password = given.user.partition(":")
    if not has_password:
        password = click.prompt("Password", hide_input=True, err=True)
    return given._replace(user=user, password=password)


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
