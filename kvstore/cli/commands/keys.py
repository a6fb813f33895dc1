"""`kvstore get`, `put`, `list`, `add` and `txn`."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, BinaryIO

import click

import kvstore
from kvstore.api.errors import ConditionFailed, KeyNotFound, quoted
from kvstore.api.limits import BODY_BYTES_MAX
from kvstore.cli import inputs, selection
from kvstore.cli.connecting import connected
from kvstore.cli.dialogue import counted, note_if_wildcard, prefix_hint
from kvstore.cli.options import option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Client, Entry, Folder

_NATURAL = click.IntRange(0)

_revision = option("--revision", type=_NATURAL, metavar="N", help="Read the past.")
_consistency = option(
    "--consistency",
    type=click.Choice(["linearizable", "causal"]),
    default="linearizable",
    help="A causal read needs no majority, but may be stale.",
)
if_revision_option = option(
    "--if-revision",
    type=_NATURAL,
    metavar="N",
    help="Only if the key last changed at this revision; 0 if it must not exist.",
)


def fenced(command: Callable[..., None]) -> Callable[..., None]:
    """`kvstore lock` exports both flags, so the writes of its command are fenced by default."""

    @option(
        "--lock",
        type=os.fsencode,
        metavar="NAME",
        help="Write only while this lock is held with --fence.",
    )
    @option("--fence", type=_NATURAL, metavar="N", help="The number that came with the lock.")
    @wraps(command)
    def run(*arguments: Any, lock: bytes | None, fence: int | None, **options: Any) -> None:
        if (lock is None) != (fence is None):
            raise click.UsageError("--lock and --fence go together")
        command(*arguments, fence=None if lock is None else (lock, fence), **options)

    return run


@click.command()
@selection.key
@_revision
@_consistency
@connected
def get(db: Client, out: Output, key: bytes, **options: Any) -> None:
    """Print a key's value. Exits with 1 if there is no such key.

    In a pipe it prints the value's bytes with nothing added, and with --json the whole entry.
    """
    from kvstore.cli.documents import to_json

    if (entry := db.entry(key, **options)) is None:
        raise KeyNotFound(f"there is no key {quoted(key)}{prefix_hint(db, key, 'list')}")
    if out.as_json:
        out.json(to_json(entry))
    else:
        out.value(entry.raw)


@click.command()
@selection.key
@inputs.value
@inputs.kind
@inputs.ttl
@option("--lease", metavar="ID", help="Delete it when this lease ends.")
@option("--keep-ttl", is_flag=True, help="Keep the expiry or lease that it has.")
@if_revision_option
@connected
@fenced
def put(
    db: Client, out: Output, key: bytes, value: bytes, kind: str | None, **options: Any
) -> None:
    """Store VALUE, or else standard input, and print the new revision.

    The value is stored byte for byte, with any final newline. `--type json` checks it, and drops
    the whitespace around it.
    """
    out.number("revision", db.put(key, inputs.value_of(value, kind), **options))


@click.command("list")
@selection.prefix_argument
@selection.start
@selection.end
@option("--limit", type=_NATURAL, metavar="N", help="Stop after this many.")
@option("--reverse", is_flag=True, help="Last key first.")
@option("--keys-only", is_flag=True, help="Leave out the values.")
@option("--delimiter", type=os.fsencode, metavar="TEXT", help="List one level, as with /.")
@option("--count", is_flag=True, help="Print only how many keys there are.")
@_revision
@_consistency
@connected
def list_(
    db: Client,
    out: Output,
    limit: int | None,
    reverse: bool,
    keys_only: bool,
    count: bool,
    delimiter: bytes | None,
    **keys: Any,
) -> None:
    """List the keys of a prefix or a range, or all keys, with their values.

    They are all from one snapshot. A terminal is shown a table, in which long values are cut. In a
    pipe, each line has the key and the value.
    """
    from kvstore.cli.documents import to_json

    note_if_wildcard(keys["prefix"])
    if delimiter is not None:
        if count or (keys.pop("start"), keys.pop("end")) != (None, None):
            raise click.UsageError("--delimiter goes with a prefix, not --start, --end or --count")
        keys |= {"prefix": keys["prefix"] or b"", "delimiter": delimiter}
    if count:
        out.number("count", db.count(**keys))
        return
    list_keys = db.list if delimiter is None else db.children
    found = list_keys(limit=limit, reverse=reverse, keys_only=keys_only, **keys)
    if out.as_json:
        for each in found:
            out.json(to_json(each))
    else:
        columns = ["key", "value", "type", "revision"] if out.on_terminal else ["key", "value"]
        shown = 1 if keys_only else len(columns)
        out.rows(columns[:shown], (_row_of(each, out)[:shown] for each in found))


def _row_of(listed: Entry | Folder, out: Output) -> tuple[object, ...]:
    if isinstance(listed, kvstore.Entry):
        return listed.key, listed.raw, listed.type, listed.revision
    size = f"{counted(listed.count, 'key')}, {out.size(listed.bytes)}" if out.on_terminal else ""
    return listed.prefix, size, "folder", ""


class _TakesNegativeNumbers(click.Command):
    """click must let unknown flags through for -5 to be a number. None may pass for the key."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.ignore_unknown_options, has_separator = True, "--" in args
        rest = super().parse_args(ctx, args)
        if not (has_separator or ctx.resilient_parsing) and ctx.params["key"].startswith(b"-"):
            raise click.NoSuchOption(os.fsdecode(ctx.params["key"]), ctx=ctx)
        return rest


@click.command(cls=_TakesNegativeNumbers)
@selection.key
@click.argument("by", type=int, default=1)
@if_revision_option
@connected
@fenced
def add(db: Client, out: Output, key: bytes, by: int, **options: Any) -> None:
    """Add BY, or 1, to an integer, and print the sum. A missing key is 0."""
    out.number("value", db.add(key, by, **options))


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@connected
@fenced
def txn(db: Client, out: Output, file: BinaryIO, fence: Any) -> None:
    """Run the transaction in FILE, or else standard input, and print its results as JSON.

    \b
    {"if":   [{"key": "a", "at_least": 10}],
     "then": [{"op": "add", "key": "a", "by": -10}, {"op": "add", "key": "b", "by": 10}]}

    Exits with 3 if a condition is false, even when there is an "else".

    The input is the body of `POST /v1/txn`. It may have a byte order mark, or be UTF-16.
    """
    from kvstore.cli.documents import read_txn, to_json

    form = read_txn(inputs.read(file, "transaction", BODY_BYTES_MAX))
    done = db.txn(if_=form.if_, then=form.then, else_=form.else_, fence=fence)
    failed = {} if done.ok else {"failed": done.failed}
    out.json({"ok": done.ok, "revision": done.revision, "results": to_json(done.results), **failed})
    if not done.ok:
        raise ConditionFailed(f'condition {done.failed[0]} is false, so "else" ran')
