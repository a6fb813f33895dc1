"""`kvstore queue`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from kvstore.api import limits
from kvstore.api.errors import KeyNotFound, quoted
from kvstore.cli import inputs
from kvstore.cli.connecting import administering, connected
from kvstore.cli.options import option, seconds
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Client, Operation
    from kvstore.cli.admin import Admin

_name = click.argument("name")
_receipt = click.argument("receipt")
_delay = option("--delay", type=seconds, metavar="DURATION", help="Hold the job back this long.")
_visibility = option(
    "--visibility",
    type=seconds,
    default=f"{limits.VISIBILITY_S_DEFAULT}s",
    metavar="DURATION",
    help="The job comes back after this long.",
)


@click.group()
def queue() -> None:
    """Enqueue jobs, work on them, and see how many wait."""


@queue.command()
@_name
@inputs.value
@inputs.kind
@_delay
@option(
    "--max-attempts",
    type=click.IntRange(1, limits.ATTEMPTS_MAX),
    default=limits.ATTEMPTS_DEFAULT,
    metavar="N",
    help="After this many, it moves to NAME/dead.",
)
@connected
def enqueue(
    db: Client, out: Output, name: str, value: bytes, kind: str | None, **options: Any
) -> None:
    """Add VALUE, or else standard input, as a job, and print the new revision."""
    out.number("revision", db.enqueue(name, inputs.value_of(value, kind), **options))


@queue.command()
@_name
@option("--wait", type=seconds, metavar="DURATION", help="Wait this long for a job.")
@_visibility
@administering
def take(db: Admin, out: Output, name: str, wait: float | None, visibility: float) -> None:
    """Take a job, and print its receipt, attempt and value. Exits with 1 if there is none."""
    if (job := db.take(name, visibility, wait or 0)) is None:
        raise KeyNotFound(f"the queue {quoted(name)} has no job that is ready")
    if out.as_json:
        value = {"value": job.value} if job.value else {"value_base64": job.value_base64}
        out.json(value | {"type": job.type, "attempt": job.attempt, "receipt": job.receipt})
    else:
        out.line((job.receipt, job.attempt, job.to_entry().raw))


@queue.command()
@_name
@_receipt
@connected
def ack(db: Client, out: Output, name: str, receipt: str) -> None:
    """Finish a job. Exits with 3 if it has passed to another worker."""
    _run(db, out, {"op": "ack", "queue": name, "receipt": receipt})


@queue.command()
@_name
@_receipt
@_delay
@connected
def retry(db: Client, out: Output, name: str, receipt: str, delay: float | None) -> None:
    """Give a job back, for another attempt."""
    _run(db, out, {"op": "retry", "queue": name, "receipt": receipt, "delay": delay or 0})


@queue.command()
@_name
@_receipt
@_visibility
@connected
def extend(db: Client, out: Output, name: str, receipt: str, visibility: float) -> None:
    """Keep a job for longer, counted from now."""
    _run(db, out, {"op": "extend", "queue": name, "receipt": receipt, "visibility": visibility})


@queue.command("list")
@click.argument("name", required=False)
@administering
def list_(db: Admin, out: Output, name: str | None) -> None:
    """Count the jobs of one queue, or of all, which needs an admin token."""
    depths = db.queues() if name is None else [db.queue_depth(name)]
    if out.as_json:
        for depth in depths:
            out.json(depth)
    else:
        rows = ((it.name, it.ready, it.delayed, it.taken, it.dead) for it in depths)
        out.rows(("queue", "ready", "delayed", "taken", "dead"), rows)


def _run(db: Client, out: Output, operation: Operation) -> None:
    out.number("revision", db.txn(then=[operation]).revision)
