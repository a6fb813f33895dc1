"""`kvstore status`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from kvstore.api.errors import Unavailable
from kvstore.cli.connecting import connected
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Client

_SUMMARY = (
    "cluster {cluster}, revision {revision}, epoch {epoch}, can lose {can_lose} more, "
    "as node {id} sees it"
)


@click.command()
@connected
def status(db: Client, out: Output) -> None:
    """Show the members and their clocks. Exits with 4 if there is no primary.

    Each member has its id, state, URL, lag and version, and its clock's offset and uncertainty in
    milliseconds, or - if unknown. The lag is how many log entries the member is behind. It warns if
    writes are refused for lack of disk.

    A terminal is also shown the cluster's id, its revision, its epoch, which rises with each
    election, how many more nodes it can lose, and how far behind the archive is. A script gets
    these from --json.
    """
    view = db.status()
    if out.as_json:
        out.json(view)
    else:
        rows = (_row(member, view["primary"]) for member in view["members"])
        out.rows(["node", "state", "url", "lag", "version", "offset", "uncertainty"], rows)
        if out.on_terminal:
            out.value(_SUMMARY.format_map(view).encode())
            if archive := view.get("archive"):
                problem = f": {archive['error']}" if archive["error"] else ""
                out.value(f"the archive is {archive['lag']:.1f} s behind{problem}".encode())
    if reason := view.get("writes_refused"):
        click.echo(f"Warning: writes are refused, because {reason}.", err=True)
    elif full := [member["id"] for member in view["members"] if member.get("disk_full")]:
        click.echo(f"Warning: the disks of nodes {full} are nearly full.", err=True)
    if view["primary"] is None:
        raise Unavailable(f"node {view['id']} knows of no primary")


def _row(member: dict[str, Any], primary: int | None) -> list[object]:
    if not member["reachable"]:
        state = "unreachable"
    elif member["read_only"]:
        state = "read-only"
    elif not member["voting"]:
        state = "joining"
    else:
        state = "primary" if member["id"] == primary else "replica"
    details = [member[name] for name in ("url", "lag", "version")]
    for name, sign in (("clock_offset", "+"), ("clock_uncertainty", "")):
        # What was last heard of a clock that is out of touch says nothing of it now.
        seconds = member[name] if member["reachable"] else None
        details.append(None if seconds is None else f"{1000 * seconds:{sign}z.3f}ms")
    return [member["id"], state, *("-" if detail is None else detail for detail in details)]
