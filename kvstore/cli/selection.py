"""How commands name their keys. They share these, so that they all agree, and complete alike."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from kvstore.cli.options import F, option


def complete_key(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from kvstore.cli.completing import keys_starting_with

    return keys_starting_with(typed, context.params)


# Arguments are taken as the bytes that were typed, whether or not they are UTF-8.
_KEY: dict[str, Any] = {"type": os.fsencode, "shell_complete": complete_key}

key = click.argument("key", **_KEY)
optional_key = click.argument("key", required=False, **_KEY)
start = option("--start", metavar="KEY", help="The first key of a range.", **_KEY)
end = option("--end", metavar="KEY", help="The first key past the range.", **_KEY)


def prefix(help: str = "Every key that starts with this.", **settings: Any) -> Callable[[F], F]:
    return option("--prefix", metavar="PREFIX", help=help, **_KEY, **settings)


def prefix_argument(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that only reads, and takes no single key. `--prefix` means the same.

    That flag has no variable, because one that was set for another command would hide keys.
    """

    @click.argument("prefix", required=False, **_KEY)
    @click.option("--prefix", "flag", metavar="PREFIX", help="The same as the argument.", **_KEY)
    @wraps(command)
    def run(*arguments: Any, prefix: bytes | None, flag: bytes | None, **options: Any) -> None:
        if prefix is not None and flag is not None:
            raise click.UsageError("give PREFIX or --prefix, not both")
        command(*arguments, prefix=flag if prefix is None else prefix, **options)

    return run
