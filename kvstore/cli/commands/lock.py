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


_LOCK_DETAILS = """
The command's own `kvstore` writes are fenced, with no flags. The exit code is 128 plus the signal
if one ended the command, and 126 or 127 if it could not be run.

If the lock is lost, or `kvstore lock` is killed or frozen, all the processes get TERM. They get
KILL a tenth of --ttl later, which is still before the lease can expire.

TERM is passed on to all the processes, and the lock is held until they end. HUP, INT, QUIT, USR1,
USR2 and WINCH go to the command's process group. After HUP, INT or QUIT, what is left gets TERM
once the command has ended and 3 s have passed. Before the command starts, any of these but WINCH
ends the wait.

The command has a session of its own. It can read a terminal on standard input, and Ctrl-C reaches
it. It cannot open /dev/tty, and Ctrl-Z does nothing.

Only the fence protects you from work that cannot be stopped. That includes another user's process,
one that a service such as Docker started, and any process if both of kvstore's own are killed or
frozen together. Outside Linux, it includes an orphan that has left the process group.
"""


@click.command(epilog=_LOCK_DETAILS)
@click.argument("name", type=os.fsencode)
@click.argument("command", nargs=-1)
@option(
    "--ttl", type=options.seconds, default="10s", help="How long the lock outlives a dead holder."
)
@option(
    "--wait", type=options.seconds, metavar="DURATION", help="Give up after this; 0 for at once."
)
@option("--shared", is_flag=True, help="Let other shared holders in.")
@option(
    "--holder", metavar="LABEL", help="A label for `kvstore locks` to show.  [default: HOST:PID]"
)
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
