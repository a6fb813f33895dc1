"""How these commands fail: with one line, and exit code 6."""

import click

from kvstore.cli.output import printable


class Refused(click.ClickException):
    exit_code = 6

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))
