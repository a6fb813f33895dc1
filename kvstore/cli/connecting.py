"""What the commands that talk to a cluster share: their flags, client and exit codes."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps

import click

import kvstore
from kvstore.api import errors
from kvstore.cli import options
from kvstore.cli.options import option
from kvstore.cli.output import Output, printable

DEFAULT_URLS = ",".join(f"http://127.0.0.1:{port}" for port in (7400, 7401, 7402, 7403))

EXIT_CODES: dict[type[errors.KVError], int] = {
    errors.KeyNotFound: 1,
    errors.InvalidRequest: 2,  # As click has it for a mistake in the arguments.
    errors.ConditionFailed: 3,
    errors.Unavailable: 4,
    errors.OutcomeUnknown: 5,
    errors.LockBusy: 7,
    kvstore.LockLost: 8,
    errors.KVError: 6,
}
EXIT_MEANINGS = {
    "0": "It is done. Deleting a missing key and listing nothing count as done.",
    "1": "There is no such key, job, lock or lease, or the answer to a question was no.",
    "2": "The arguments or the request are invalid.",
    "3": "A condition was false.",
    "4": "The cluster is unavailable, and nothing was changed.",
    "5": "The write may or may not have been applied.",
    "6": "It was refused for another reason, such as a wrong access token, trimmed history, a "
    "damaged backup or a file that cannot be written.",
    "7": "`lock` gave up waiting.",
    "8": "`lock` lost the lock.",
    "9": "Reading or printing failed, as on a full disk. A write may have been applied.",
    "70": "kvstore has a bug, and printed its traceback.",
    "129, 130, 143": "HUP, INT or TERM ended the command, which first removed what it had half "
    "made. A write may have been applied.",
    "141": "The reader of the output closed the pipe.",
}


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Call `command` with a client and an `Output`, and turn its errors into exit codes."""
    return _connected(command, lambda: kvstore.Client)


def administering(command: Callable[..., None]) -> Callable[..., None]:
    """Like `connected`, with an `Admin` as the client."""

    def load() -> "type[kvstore.Client]":
        from kvstore.cli.admin import Admin

        return Admin

    return _connected(command, load)


def _connected(
    command: Callable[..., None], load_class: "Callable[[], type[kvstore.Client]]"
) -> Callable[..., None]:
    @option("--url", default=DEFAULT_URLS, metavar="URL[,URL]", help="Nodes to try, in order.")
    @option("--json", "as_json", is_flag=True, help="Print JSON.")
    @option(
        "--timeout",
        type=options.positive_seconds,
        metavar="DURATION",
        default="10s",
        help="How long to keep trying. If every URL refuses, the command fails at once.",
    )
    @option("--token", help="The access token. Prefer KVSTORE_TOKEN: others can see a flag.")
    @option("--ca", metavar="FILE", help="The nodes' CA, if the system does not trust it.")
    @wraps(command)
    def run(
        url: str,
        as_json: bool,
        timeout: float,
        token: str | None,
        ca: str | None,
        **arguments: object,
    ) -> None:
        try:
            client = load_class()(url, timeout=timeout, token=token, ca=ca)
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        try:
            with client, Output(as_json) as out:
                command(client, out, **arguments)
        except errors.KVError as error:
            with suppress(OSError):  # The exit code still tells.
                click.echo(f"Error: {printable(error.message)}", err=True)
                if isinstance(error, errors.Unauthenticated) and not token:
                    click.echo("To give this command an access token, set KVSTORE_TOKEN.", err=True)
            code = next(code for kind, code in EXIT_CODES.items() if isinstance(error, kind))
            raise click.exceptions.Exit(code) from None

    return run
