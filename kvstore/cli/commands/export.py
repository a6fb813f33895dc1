"""`kvstore export`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import IO, TYPE_CHECKING, Any

import click

from kvstore.api.errors import KVError, quoted
from kvstore.cli import dialogue, selection
from kvstore.cli.connecting import connected
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Client


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@selection.prefix("Only the keys that start with this.")
@dialogue.yes
@connected
def export(db: Client, out: Output, file: str, prefix: bytes | None, yes: bool) -> None:
    """Write the entries of one snapshot as JSON Lines, to FILE or to standard output.

    FILE appears only when it is whole. History and sessions are left out: `backup` has those.

    Only its owner can read FILE. Values are exact, less any whitespace around JSON. A JSON value
    that spans lines is put on one line in `value`, and as it was in `value_text`, which `import`
    uses unless `value` was edited.

    If FILE's name is also the start of some key, and there is no --prefix, a terminal is asked
    first.
    """
    from msgspec import Raw
    from msgspec.json import encode

    from kvstore.cli.documents import to_json
    from kvstore.cli.importing.dumps import one_line
    from kvstore.cli.progress import progress

    if prefix is None and file != "-":
        _check_is_not_a_prefix(db, file, yes)
    dialogue.note_if_wildcard(prefix)
    revision = db.txn().revision

    def lines() -> Iterator[dict[str, Any]]:
        for entry in db.list(prefix, revision=revision):
            line = to_json(entry)
            if entry.type == "json" and (b"\n" in entry.raw or b"\r" in entry.raw):
                line |= {"value": Raw(one_line(entry.raw)), "value_text": entry.raw.decode()}
            yield line

    if file == "-" and out.on_terminal:
        for line in lines():
            out.json(line)
        return
    total = db.count(prefix, revision=revision) if sys.stderr.isatty() else None
    count = 0
    try:
        with _opened(file) as target, progress("Exporting", total, "keys") as advance:
            for line in lines():
                target.write(encode(line) + b"\n")
                count += 1
                advance(1)
    except OSError as error:
        if file == "-" or isinstance(error, BrokenPipeError):
            raise  # It ends as any command does whose output fails.
        raise KVError(f"cannot write {file}: {error.strerror}") from None
    if file != "-" and out.as_json:
        out.json({"keys": count, "revision": revision})
    elif file != "-":
        scope = f"from under {quoted(prefix)}" if prefix else "from the whole store"
        keys = dialogue.counted(count, "key")
        dialogue.say(f"Exported {keys} at revision {revision}, {scope}, to the file {file!r}.")


def _check_is_not_a_prefix(db: Client, file: str, yes: bool) -> None:
    """The argument of `list` is a prefix. Here it has always been a file, so a script goes on."""
    advice = f"To export the keys that start with it, use --prefix {quoted(file)}."
    if file.endswith("/"):
        raise click.UsageError(f"FILE cannot end with a slash. {advice}")
    if not yes and dialogue.has_keys_under(db, os.fsencode(file)):
        dialogue.say(f"Note: {quoted(file)} is taken as a file, not as a prefix. {advice}")
        if dialogue.is_interactive():
            dialogue.confirm(f"Write the whole store to the file {quoted(file)}?")


def _opened(file: str) -> AbstractContextManager[IO[bytes]]:
    from pathlib import Path

    from kvstore.backup.file import write_atomically

    if file == "-":
        return nullcontext(sys.stdout.buffer)
    if (path := Path(file)).exists() and not path.is_file():  # A pipe or a device: not replaced.
        return path.open("wb")
    return write_atomically(path.resolve())
