"""`kvstore quota`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

from kvstore.api.errors import InvalidRequest, quoted
from kvstore.cli import options, selection
from kvstore.cli.connecting import connected
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Client

_prefix = click.argument("prefix", type=os.fsencode, shell_complete=selection.complete_key)


@click.group()
def quota() -> None:
    """Set, list and remove limits on the bytes under a prefix."""


@quota.command("set")
@_prefix
@click.argument("size", type=options.size)
@connected
def set_(db: Client, out: Output, prefix: bytes, size: int) -> None:
    """Refuse writes that would take PREFIX past SIZE, such as 500MB. It needs an admin token."""
    from kvstore.cli.admin import name_in

    db.set_quota(prefix, size)
    stored = [each for each in db.quotas() if name_in(each, "prefix") == prefix]
    _print(out, stored)
    if any(each["used_bytes"] > size for each in stored):
        click.echo(f"Warning: {quoted(prefix)} is over it already, and can only shrink.", err=True)


@quota.command("list")
@connected
def list_(db: Client, out: Output) -> None:
    """Show the quotas on prefixes that this token may read, and how much of each is used."""
    _print(out, db.quotas())


@quota.command()
@_prefix
@connected
def remove(db: Client, out: Output, prefix: bytes) -> None:
    """Remove the quota on PREFIX. It needs an admin token."""
    if not db.remove_quota(prefix):
        raise InvalidRequest(f"there is no quota on {quoted(prefix)}; see `kvstore quota list`")
    out.number("removed", 1)


def _print(out: Output, quotas: list[dict[str, Any]]) -> None:
    from kvstore.cli.admin import name_in

    if out.as_json:
        for each in quotas:
            out.json(each)
    else:
        rows = (
            (name_in(each, "prefix"), out.size(each["used_bytes"]), out.size(each["max_bytes"]))
            for each in quotas
        )
        out.rows(["prefix", "used", "quota"], rows)
