"""`kvstore token`."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Any

import click

from kvstore.api.errors import InvalidRequest
from kvstore.cli import options
from kvstore.cli.connecting import connected
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Client

_PREFIXES: dict[str, Any] = {"multiple": True, "metavar": "PREFIX"}


@click.group()
def token() -> None:
    """Create, list and revoke access tokens. These need an admin token."""


# No variables for these flags: one that was left set would grant what nobody asked for.
@token.command()
@click.argument("name")
@click.option("--read-write", help="It may read and write under this prefix.", **_PREFIXES)
@click.option("--read", help="It may read under this prefix.", **_PREFIXES)
@click.option("--write", help="It may put and append under this prefix.", **_PREFIXES)
@click.option("--compact", is_flag=True, help="It may hide history from etcd's API.")
@click.option("--admin", is_flag=True, help="It may do anything.")
@click.option("--max-rate", type=float, metavar="N", help="Operations a second, on each node.")
@click.option(
    "--ttl",
    type=options.positive_seconds,
    metavar="DURATION",
    help="It expires after this long, such as 30d.",
)
@connected
def create(
    db: Client,
    out: Output,
    name: str,
    read_write: tuple[str, ...],
    read: tuple[str, ...],
    write: tuple[str, ...],
    compact: bool,
    admin: bool,
    max_rate: float | None,
    ttl: float | None,
) -> None:
    """Print a new token. It cannot be shown again.

    Flags may be repeated. With none, the token can see only the status, the time and the metrics.
    """
    made = db.create_token(
        name,
        read=map(os.fsencode, read + read_write),
        write=map(os.fsencode, write + read_write),
        compact=compact,
        admin=admin,
        max_rate=max_rate,
        ttl=ttl,
    )
    if out.as_json:
        out.json(made)
    else:
        out.line([made["token"]])


@token.command("list")
@connected
def list_(db: Client, out: Output) -> None:
    """Show the tokens, oldest first."""
    if out.as_json:
        for each in db.tokens():
            out.json(each)
    else:
        print_tokens(out, db.tokens())


@token.command()
@click.argument("token_id", metavar="ID")
@connected
def revoke(db: Client, out: Output, token_id: str) -> None:
    """End a token, with its watches and transactions, and name the nodes that may not know yet."""
    revocation = db.revoke_token(token_id)
    if revocation.unconfirmed != []:
        nodes = ", ".join(f"node {node}" for node in revocation.unconfirmed or ())
        click.echo(
            f"Warning: not confirmed by {nodes or 'the other nodes, which this one cannot ask'}. "
            "Until a node catches up, it may serve the token's sessions and causal reads.",
            err=True,
        )
    if not revocation.revoked:
        raise InvalidRequest(f"there is no token {token_id}; see `kvstore token list`")
    if out.as_json:
        out.json(revocation)
    else:
        out.line([f"Revoked token {token_id}."])


def print_tokens(out: Output, tokens: list[dict[str, Any]]) -> None:
    out.rows(["id", "name", "may", "created", "expires"], map(_row, tokens))


def _row(each: dict[str, Any]) -> list[object]:
    grants = [
        f"{grant['access']} {grant['prefix']!r}"
        if "prefix" in grant
        else f"{grant['access']} base64:{grant['prefix_base64']}"
        for grant in each["grants"]
    ]
    if each.get("compact"):
        grants.append("compact")
    may = "admin" if each["admin"] else ", ".join(grants) or "-"
    if rate := each.get("max_rate"):
        may += f", at most {rate:,.10g} a second"
    return [each["id"], each["name"], may, _time(each["created"]), _time(each["expires"])]


def _time(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if seconds else "never"
