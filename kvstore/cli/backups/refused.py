"""How these commands fail: with one line, and exit code 6."""

import click

from kvstore.cli.output import printable


class Refused(click.ClickException):
    exit_code = 6

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def cannot(verb: str, name: str, error: OSError) -> Refused:
    reason = error.strerror or str(error).removeprefix(f"{name}: ")  # A store's error has the URL.
    return Refused(f"cannot {verb} {name}: {reason}")
