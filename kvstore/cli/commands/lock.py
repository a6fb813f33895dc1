"""`kvstore lock`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import click

from kvstore.cli import options
from kvstore.cli.connecting import connected
from kvstore.cli.options import option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Client


@click.command()
@click.argument("name", type=os.fsencode)
@click.argument("command", nargs=-1)
@option("--ttl", type=options.seconds, default="10s", help="How long it outlives a dead holder.")
@option(
    "--wait", type=options.seconds, metavar="DURATION", help="Give up after this; 0 for at once."
)
@option("--shared", is_flag=True, help="Let other shared holders in.")
@option("--holder", metavar="LABEL", help="For whoever looks.  [default: HOST:PID]")
@connected
def lock(
    db: Client,
    out: Output,
    name: bytes,
    command: tuple[str, ...],
    ttl: float,
    wait: float | None,
    shared: bool,
    holder: str | None,
) -> None:
    """Run a command under a lock: kvstore lock NAME -- COMMAND [ARGUMENT]...

    The command gets KVSTORE_LOCK, KVSTORE_FENCE and KVSTORE_URL, and any token and CA.
    The lock is held until the command and every process that it started have ended.
    Its exit code is passed on. If the lock is lost, they are all stopped, and the exit code is 8.
    """
    from kvstore.cli.jobs.child import JobRunner
    from kvstore.client.core.leases import MARGIN
    from kvstore.client.errors import LockLost

    if not command:
        raise click.UsageError("give a COMMAND to run; to list or end locks, use `kvstore locks`")
    holder = holder or f"{os.uname().nodename}:{os.getpid()}"
    with (
        JobRunner() as runner,
        db.lock(name, ttl, wait=wait, shared=shared, holder=holder) as held,
    ):
        flags = click.get_current_context().params
        variables = {
            "KVSTORE_LOCK": os.fsdecode(name),
            "KVSTORE_FENCE": str(held.fence),
            **{f"KVSTORE_{f.upper()}": flags[f] for f in ("url", "token", "ca") if flags[f]},
        }
        # Half the margin, so that even a command which must be killed is gone in time.
        code, was_stopped = runner.run(command, variables, held.lost.seconds_left, MARGIN / 2 * ttl)
        if was_stopped:
            raise LockLost("the lock was lost, so the job was stopped")
    raise click.exceptions.Exit(code)
