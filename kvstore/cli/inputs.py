"""What a command is given to store: its arguments, or standard input."""

import os
import sys
from typing import BinaryIO

import click

from kvstore.api.errors import TooLarge
from kvstore.api.limits import VALUE_BYTES_MAX
from kvstore.cli.options import option, seconds

value = click.argument("value", type=os.fsencode, default="-")
kind = option(
    "--type",
    "kind",
    type=click.Choice(["text", "json", "bytes"]),
    help="[default: text, or bytes if it is not UTF-8]",
)
ttl = option(
    "--ttl", type=seconds, metavar="DURATION", help="Delete it after this long, such as 30s."
)


def value_of(argument: bytes, kind: str | None) -> object:
    from kvstore.cli.documents import read_value

    data = read(sys.stdin.buffer, "value", VALUE_BYTES_MAX) if argument == b"-" else argument
    return read_value(data, kind)


def read(file: BinaryIO, what: str, bytes_max: int) -> bytes:
    if file.isatty():
        click.echo(f"Type the {what}, then Ctrl-D.", err=True)
    if len(data := file.read(bytes_max + 1)) > bytes_max:
        raise TooLarge(f"the {what} is over the limit of {bytes_max:,} bytes")
    return data
