"""`kvstore get`, `put`, `delete`, `list`, `add` and `txn`."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from kvstore.api.errors import ConditionFailed, KeyNotFound, quoted
from kvstore.api.limits import BODY_BYTES_MAX
from kvstore.cli import inputs
from kvstore.cli.connecting import connected
from kvstore.cli.options import option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore import Client

_NATURAL = click.IntRange(0)

# Arguments are taken as the bytes that were typed, whether or not they are UTF-8.
_key = click.argument("key", type=os.fsencode)
_start = option("--start", type=os.fsencode, metavar="KEY", help="The first key of a range.")
_end = option("--end", type=os.fsencode, metavar="KEY", help="The first key past the range.")
_revision = option("--revision", type=_NATURAL, metavar="N", help="Read the past.")
_consistency = option(
    "--consistency",
    type=click.Choice(["linearizable", "causal"]),
    default="linearizable",
    help="A causal read needs no majority, but may be stale.",
)
_if_revision = option(
    "--if-revision",
    type=_NATURAL,
    metavar="N",
    help="Only if the key last changed at this revision; 0 if it must not exist.",
)


def _fenced(command: Callable[..., None]) -> Callable[..., None]:
    """`kvstore lock` exports both flags, so the writes of its command are fenced by default."""

    @option("--lock", type=os.fsencode, metavar="NAME", help="Only while this lock is held...")
    @option("--fence", type=_NATURAL, metavar="N", help="...with this fence.")
    @wraps(command)
    def run(*arguments: Any, lock: bytes | None, fence: int | None, **options: Any) -> None:
        if (lock is None) != (fence is None):
            raise click.UsageError("--lock and --fence go together")
        command(*arguments, fence=None if lock is None else (lock, fence), **options)

    return run


@click.command()
@_key
@_revision
@_consistency
@connected
def get(db: Client, out: Output, key: bytes, **options: Any) -> None:
    """Print a key's value. Exits with 1 if there is no such key."""
    from kvstore.cli.documents import to_json

    if (entry := db.entry(key, **options)) is None:
        raise KeyNotFound(f"there is no key {quoted(key)}")
    if out.as_json:
        out.json(to_json(entry))
    else:
        out.value(entry.raw)


@click.command()
@_key
@inputs.value
@inputs.kind
@inputs.ttl
@option("--lease", metavar="ID", help="Delete it when this lease ends.")
@option("--keep-ttl", is_flag=True, help="Keep the expiry or lease that it has.")
@_if_revision
@connected
@_fenced
def put(
    db: Client, out: Output, key: bytes, value: bytes, kind: str | None, **options: Any
) -> None:
    """Store VALUE, or else standard input, and print the new revision."""
    out.number("revision", db.put(key, inputs.value_of(value, kind), **options))


@click.command()
@click.argument("key", type=os.fsencode, required=False)
@option("--prefix", type=os.fsencode, metavar="PREFIX", help="Every key that starts with this.")
@_start
@_end
@option("--all", is_flag=True, help="Allow an empty prefix, or a range without both ends.")
@_if_revision
@connected
@_fenced
def delete(db: Client, out: Output, key: bytes | None, fence: Any, **options: Any) -> None:
    """Delete a key, a prefix or a range, and print how many keys there were."""
    if key is None and all(it is None or it is False for it in options.values()):
        raise click.UsageError("give a KEY, --prefix, or --start and --end")
    out.number("deleted", db.delete(key, fence=fence, **options))


@click.command("list")
@click.argument("prefix", type=os.fsencode, required=False)
@_start
@_end
@option("--limit", type=_NATURAL, metavar="N", help="Stop after this many.")
@option("--reverse", is_flag=True, help="Last key first.")
@option("--keys-only", is_flag=True, help="Leave out the values.")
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
    **keys: Any,
) -> None:
    """List the keys of a prefix or a range, or all keys, with their values."""
    from kvstore.cli.documents import to_json

    if count:
        out.number("count", db.count(**keys))
        return
    entries = db.list(limit=limit, reverse=reverse, keys_only=keys_only, **keys)
    if out.as_json:
        for entry in entries:
            out.json(to_json(entry))
    elif keys_only:
        out.rows(["key"], ([entry.key] for entry in entries))
    else:
        columns = ["key", "value", "type", "revision"] if out.on_terminal else ["key", "value"]
        out.rows(columns, ((e.key, e.raw, e.type, e.revision)[: len(columns)] for e in entries))


@click.command(context_settings={"ignore_unknown_options": True})  # So that -5 is a number.
@_key
@click.argument("by", type=int, default=1)
@_if_revision
@connected
@_fenced
def add(db: Client, out: Output, key: bytes, by: int, **options: Any) -> None:
    """Add BY, or 1, to an integer, and print the sum. A missing key is 0."""
    out.number("value", db.add(key, by, **options))


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@connected
@_fenced
def txn(db: Client, out: Output, file: BinaryIO, fence: Any) -> None:
    """Run the transaction in FILE, or else standard input, and print its results as JSON.

    \b
    {"if":   [{"key": "a", "at_least": 10}],
     "then": [{"op": "add", "key": "a", "by": -10}, {"op": "add", "key": "b", "by": 10}]}

    Exits with 3 if a condition is false, even when there is an "else".
    """
    from kvstore.cli.documents import read_txn, to_json

    form = read_txn(inputs.read(file, "transaction", BODY_BYTES_MAX))
    done = db.txn(if_=form.if_, then=form.then, else_=form.else_, fence=fence)
    failed = {} if done.ok else {"failed": done.failed}
    out.json({"ok": done.ok, "revision": done.revision, "results": to_json(done.results), **failed})
    if not done.ok:
        raise ConditionFailed(f'condition {done.failed[0]} is false, so "else" ran')
