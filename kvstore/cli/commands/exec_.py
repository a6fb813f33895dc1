"""`kvstore exec`."""

from __future__ import annotations

import os
from math import inf
from typing import TYPE_CHECKING, NoReturn

import click

from kvstore.api.errors import quoted
from kvstore.cli import dialogue, options, selection
from kvstore.cli.connecting import connected
from kvstore.cli.options import option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Client
    from kvstore.cli.jobs.environment import Follower, Variables


_EXEC_DETAILS = """
A variable's name is the key without the prefix or a / after it, in capitals, with _ for each slash,
hyphen and dot. Keys replace inherited variables, even PATH, so whoever may write the prefix
controls the program.

It exits with 2 if a name would have any other character or start with a digit, if two keys would
have one name, or if a value has a NUL byte or reaches 128 KiB.

With --restart, changes that are less than 0.2 s apart cause one restart, within 2 s. If the new
keys cannot be read or cannot be variables, it prints the error and leaves the program running. It
ends when the program ends by itself, and passes signals on as `kvstore lock` does.
"""


@click.command("exec", context_settings={"allow_interspersed_args": False}, epilog=_EXEC_DETAILS)
@click.argument("command", nargs=-1, required=True)
@selection.prefix("The keys that become variables.", required=True)
@option("--restart", is_flag=True, help="Stop the program and run it again when they change.")
@option(
    "--grace",
    type=options.seconds,
    default="10s",
    help="The time between TERM and KILL at a restart.",
)
@connected
def exec_(
    db: Client, out: Output, command: tuple[str, ...], prefix: bytes, restart: bool, grace: float
) -> None:
    """Run a program with keys as variables: kvstore exec --prefix P -- COMMAND [ARGUMENT]...

    Under the prefix app/, the key app/db/max-size is DB_MAX_SIZE. All are from one snapshot.
    The program's exit code is passed on.
    """
    from kvstore.cli.jobs import environment

    revision, values = environment.read(db, prefix)
    if not values:
        dialogue.say(f"Note: no key starts with {quoted(prefix)}.")
    elif prefix[-1:].isalnum() and (
        stray := next((key for key in values if key[len(prefix) :][:1].isalnum()), None)
    ):
        dialogue.say(f"Note: the prefix {quoted(prefix)} also covers {quoted(stray)}.")
    if not restart:
        _become(command, environment.to_variables(prefix, values))
    follower = environment.Follower(db, prefix, revision, values)
    while (code := _run_until_change(command, follower, grace)) is None:
        dialogue.say(f"The keys under {quoted(prefix)} changed, so the program starts again.")
    raise click.exceptions.Exit(code)


def _become(command: tuple[str, ...], variables: Variables) -> NoReturn:
    import signal

    from kvstore.cli.jobs.child import report_failed_start

    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, os.environ | variables)
    except OSError as error:
        raise click.exceptions.Exit(report_failed_start(command[0], error)) from None


def _run_until_change(command: tuple[str, ...], follower: Follower, grace_s: float) -> int | None:
    """Returns the exit code; or None if the program was stopped, and must run again."""
    from kvstore.cli.jobs.child import JobRunner

    variables, is_outdated = follower.variables, False

    def seconds_left() -> float:
        nonlocal is_outdated
        is_outdated = is_outdated or follower.has_settled_on_other_than(variables)
        return 0 if is_outdated else inf

    with JobRunner() as runner:
        code, was_stopped = runner.run(command, variables, seconds_left, grace_s)
    return None if was_stopped and not runner.was_told_to_end else code
