"""What a command says to the person who runs it, and asks of them. It all goes to standard error.

So a script that reads a command's output is not disturbed.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from kvstore.api.errors import KVError, quoted
from kvstore.cli.options import option
from kvstore.cli.output import printable

if TYPE_CHECKING:
    from kvstore import Client

yes = option("--yes", is_flag=True, help="Do not ask.")
dry_run = option("--dry-run", is_flag=True, help="Only show what would change.")


def say(text: str) -> None:
    click.echo(printable(text), err=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def is_interactive() -> bool:
    """A command whose input or output is redirected is part of a script, and is asked nothing."""
    return sys.stdin.isatty() and sys.stdout.isatty()


def confirm(question: str) -> None:
    """Exits with 1 unless the answer is yes."""
    click.confirm(printable(question), abort=True, err=True)


def prefix_hint(db: Client, key: bytes, command: str) -> str:
    """The end of a message about one key, if a prefix may have been meant; or else nothing."""
    stem = key.rstrip(b"*")
    if key.endswith((b"/", b"*")) or (sys.stderr.isatty() and has_keys_under(db, key + b"/")):
        return f"; for the keys that start with {quoted(stem)}, use `kvstore {command}`"
    return ""


def has_keys_under(db: Client, prefix: bytes) -> bool:
    """False also if the token may not know."""
    with suppress(KVError):
        return any(db.list(prefix, limit=1, keys_only=True, consistency="causal"))
    return False


def note_if_wildcard(prefix: bytes | None) -> None:
    if prefix and prefix.endswith(b"*"):
        say(f"Note: a prefix has no wildcards, so the * in {quoted(prefix)} stands for itself.")
