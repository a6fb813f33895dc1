"""`kvstore member`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from kvstore.api import addresses
from kvstore.api.addresses import Address
from kvstore.cli import options
from kvstore.cli.connecting import administering
from kvstore.cli.options import option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore.cli.admin import Admin

_id_argument = click.argument("node", metavar="ID", type=click.IntRange(0, addresses.NODE_ID_MAX))


@click.group()
def member() -> None:
    """List, add and remove the cluster's nodes."""


@member.command("list")
@administering
def list_(db: Admin, out: Output) -> None:
    """Show the members, as one node sees them. This needs no majority.

    Each is a voter, joining or read-only, and is up or unreachable.
    """
    members = db.status()["members"]
    if out.as_json:
        for each in members:
            out.json(each)
    else:
        out.rows(["node", "kind", "state", "peer", "url"], map(_row, members))


@member.command()
@_id_argument
@click.argument("peer", metavar="HOST:PORT", type=options.address)
@option("--read-only", is_flag=True, help="It serves clients and never votes.")
@administering
def add(db: Admin, out: Output, node: int, peer: Address, read_only: bool) -> None:
    """Add a node by its peer address, or give a stopped member a new one.

    It votes only once it has caught up. `serve --join` does this by itself.
    """
    reply = db.add_member(node, str(peer), read_only)
    if out.as_json:
        out.json(reply)
    else:
        flags = f"--id {node} --peer-listen {peer}{' --read-only' * read_only} --join URL"
        out.line([f"Node {node} is a member. Start it with {flags}"])


@member.command()
@_id_argument
@administering
def remove(db: Admin, out: Output, node: int) -> None:
    """Remove a node, which stops if it is running. Refused if that would lose the majority.

    A primary first hands its role over, and a node that is up first passes on its session writes.
    """
    known = any(each["id"] == node for each in db.status()["members"])
    reply = db.remove_member(node)
    if out.as_json:
        out.json(reply)
    else:
        rest = ", ".join(str(each["id"]) for each in reply["members"])
        done = f"Removed node {node}" if known else f"Node {node} was not a member"
        out.line([f"{done}. The members are {rest}."])


def _row(each: dict[str, Any]) -> list[object]:
    kind = "read-only" if each["read_only"] else "voter" if each["voting"] else "joining"
    state = "up" if each["reachable"] else "unreachable"
    return [each["id"], kind, state, each["peer"] or "-", each["url"] or "-"]
