"""`kvstore locks`, `leases` and `transactions`: see what clients hold, and end it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from kvstore.api.errors import KeyNotFound, KVError, LeaseNotFound, quoted
from kvstore.cli import dialogue
from kvstore.cli.connecting import administering
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore.cli.admin import Admin

Json = dict[str, Any]

_SPANS_SHOWN_MAX = 3  # In one cell of a table.

_lease_id = click.argument("lease", metavar="ID", type=click.IntRange(1))


@click.group()
def locks() -> None:
    """List the locks that are held, and end them. `kvstore lock` takes one."""


@locks.command("list")
@click.argument("name", type=os.fsencode, required=False)
@administering
def list_locks(db: Admin, out: Output, name: bytes | None) -> None:
    """Show every holder and waiter: of the lock NAME, or with an admin token of all locks."""
    claims = db.all_claims() if name is None else db.claims(name)
    columns = ["name", "state", "mode", "fence", "lease", "by", "holder"]
    _print(out, claims, columns, _claim_row)


@locks.command("end")
@click.argument("name", type=os.fsencode)
@click.option("--fence", type=click.IntRange(1), metavar="N", help="Only this holder or waiter.")
@dialogue.yes
@dialogue.dry_run
@administering
def end_lock(
    db: Admin, out: Output, name: bytes, fence: int | None, yes: bool, dry_run: bool
) -> None:
    """Take a lock from its holders, so that the next waiter gets it.

    A holder is not told, but its fenced writes fail. To make it stop, end its lease instead.
    """
    claims = list(db.claims(name))
    doomed = [it for it in claims if (it["fence"] == fence if fence else it["state"] == "holding")]
    if not doomed:
        missing = f"has no holder or waiter with fence {fence}" if fence else "is not held"
        raise KeyNotFound(f"the lock {quoted(name)} {missing}")
    whose = ", ".join(f"fence {it['fence']}{_of(it)}" for it in doomed[:_SPANS_SHOWN_MAX])
    what = f"{dialogue.counted(len(doomed), 'claim')} on the lock {quoted(name)}: {whose}"
    if _may_end(what + ", ..." * (len(doomed) > _SPANS_SHOWN_MAX), yes, dry_run):
        for claim in doomed:  # By fence, so that it spares whoever has been granted the lock since.
            db.release(name, claim["fence"])
        _report(out, {"ended": [claim["fence"] for claim in doomed]}, f"Ended {what}.")
        if any(claim["state"] == "holding" for claim in doomed):
            dialogue.say("Note: a holder is not told. To make it stop, use `kvstore leases end`.")


@click.group()
def leases() -> None:
    """List the live leases, and end them."""


@leases.command("list")
@administering
def list_leases(db: Admin, out: Output) -> None:
    """Show each lease, with its time in seconds. This needs an admin token."""

    def row(lease: Json) -> list[object]:
        return [lease["id"], lease["ttl"], lease["remaining"], lease.get("by", "-")]

    _print(out, db.pages("/v1/leases", "leases"), ["id", "ttl", "remaining", "by"], row)


@leases.command("end")
@_lease_id
@dialogue.yes
@dialogue.dry_run
@administering
def end_lease(db: Admin, out: Output, lease: int, yes: bool, dry_run: bool) -> None:
    """End a lease, which deletes its keys and releases its locks.

    Its holder notices at its next renewal.
    """
    what = f"lease {lease}"
    try:
        if dry_run or (not yes and dialogue.is_interactive()):
            found = db.read(f"/v1/leases/{lease}", keys=True)
            what += f"{_of(found)}, with its {dialogue.counted(len(found['keys']), 'key')}"
            what += " and any locks"
        if _may_end(what, yes, dry_run):
            _report(out, db.end_lease(lease), f"Ended {what}.")
    except LeaseNotFound as error:
        raise KeyNotFound(error.message) from None


@click.group()
def transactions() -> None:
    """List the open interactive transactions, and end them. `kvstore txn` runs a one-shot one."""


@transactions.command("list")
@administering
def list_transactions(db: Admin, out: Output) -> None:
    """Show what the oldest hold and wait for, with ages in seconds. This needs an admin token.

    It lists up to 200, and then the plain writes that they block, with the mode `write`.
    """
    found = db.read("/v1/transactions")
    columns = ["id", "mode", "age", "by", "holds", "waits for"]
    shown = found["transactions"]
    writes = [
        {"id": None, "mode": "write", "holds": []} | it for it in found.get("waiting_writes", ())
    ]
    _print(out, shown + writes, columns, _transaction_row)
    if found["open"] > len(shown):
        dialogue.say(f"Note: these are the oldest {len(shown)} of {found['open']:,}.")


@transactions.command("end")
@click.argument("transaction", metavar="ID")
@dialogue.yes
@dialogue.dry_run
@administering
def end_transaction(db: Admin, out: Output, transaction: str, yes: bool, dry_run: bool) -> None:
    """Abort a transaction, which frees its locks. Exits with 6 if it has already committed."""
    if _may_end(f"transaction {quoted(transaction)}", yes, dry_run):
        if (ending := db.abort(transaction))["committed"]:
            raise KVError("the transaction has already committed")
        _report(out, ending, f"Transaction {transaction} has ended, and wrote nothing.")


def _may_end(what: str, yes: bool, dry_run: bool) -> bool:
    if dry_run:
        dialogue.say(f"Would end {what}.")
    elif not yes and dialogue.is_interactive():
        dialogue.confirm(f"End {what}?")
    return not dry_run


def _report(out: Output, document: Json, sentence: str) -> None:
    if out.as_json:
        out.json(document)
    else:
        out.line([sentence])
    out.flush()


def _print(
    out: Output, items: Iterable[Json], columns: list[str], row: Callable[[Json], list[object]]
) -> None:
    if out.as_json:
        for item in items:
            out.json(item)
    else:
        out.rows(columns, map(row, items))
    out.flush()


def _of(owned: Json) -> str:
    return f" of token {quoted(owned['by'])}" if "by" in owned else ""


def _claim_row(claim: Json) -> list[object]:
    mode = "shared" if claim["shared"] else "exclusive"
    who = [claim.get("by", "-"), claim["holder"] or "-"]
    return [_name(claim, "name"), claim["state"], mode, claim["fence"], claim["lease"], *who]


def _transaction_row(open: Json) -> list[object]:
    holds = [f"{_span(it)} ({it['lock']})" for it in open["holds"]]
    waits = [f"{_span(it)} ({it['transaction'] or 'a plain write'})" for it in open["waits_for"]]
    cells = [", ".join(_first_few(spans)) or "-" for spans in (holds, waits)]
    return [open["id"] or "-", open["mode"], open["age"], open.get("by", "-"), *cells]


def _first_few(spans: list[str]) -> Iterator[str]:
    yield from spans[:_SPANS_SHOWN_MAX]
    if len(spans) > _SPANS_SHOWN_MAX:
        yield f"and {len(spans) - _SPANS_SHOWN_MAX} more"


def _span(span: Json) -> str:
    if key := _name(span, "key"):
        return quoted(key)
    end = _name(span, "end")
    return f"{quoted(_name(span, 'start'))} to {quoted(end) if end else 'the end'}"


def _name(document: Json, field: str) -> bytes:
    from kvstore.cli.admin import name_in

    return name_in(document, field)
