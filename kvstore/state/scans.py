"""The operations on ranges. `Scan` and `Compare` take values as plain bytes, as etcd does."""

import operator
from math import inf

from kvstore.api import limits
from kvstore.api.operations import Compare, Field, List, Range, Relation, Scan
from kvstore.state.budget import escaped_size
from kvstore.state.keys import Record
from kvstore.state.reader import Reader, Version, without_value
from kvstore.state.results import Counted, Deleted, Listed, Scanned
from kvstore.state.steps import Steps
from kvstore.state.view import View

_RELATIONS = {
    Relation.EQUAL: operator.eq,
    Relation.GREATER: operator.gt,
    Relation.LESS: operator.lt,
    Relation.NOT_EQUAL: operator.ne,
}


def list_keys(view: Reader, listing: List) -> Steps[Listed | Counted]:
    if listing.count_only:
        return Counted((yield from count(view, listing.range)))
    budget, limit, keys_only = view.budget, listing.limit, listing.keys_only
    records: list[Record] = []
    full_at_bytes = budget.read_bytes + limits.PAGE_BYTES_MAX

    def visit(key: bytes, found: Version) -> bool:
        if len(records) == limit or budget.read_bytes >= full_at_bytes:
            return False
        if keys_only:
            budget.read(escaped_size(key))
        records.append(without_value(key, found) if keys_only else view.read(found))
        return True

    stop = yield from view.each(listing.range, visit, listing.reverse, limit + 1)
    return Listed(records, stop is not None, keys_only)


def count(view: Reader, keys: Range, most: int = limits.INTEGER_MAX) -> Steps[int]:
    view.budget.start_scan()
    found = yield from view.count(keys, most)
    view.budget.examined += found
    return found


def delete_range(view: View, keys: Range) -> Steps[Deleted]:
    # Scanning what it stages would cost a sort, so with earlier writes it stages afterwards.
    later: list[tuple[bytes, Version]] = []
    is_first_write, deleted_before = not view.staged_count, view.budget.deleted

    def visit(key: bytes, found: Version) -> bool:
        view.budget.delete(key)
        if is_first_write:
            view.delete(key, found)
        else:
            later.append((key, found))
        return True

    view.budget.start_scan()
    yield from (view.without_own_writes() if is_first_write else view).each(keys, visit)
    for start in range(0, len(later), 512):
        for key, found in later[start : start + 512]:
            view.delete(key, found)
        yield 256
    view.budget.examined += (deleted := view.budget.deleted - deleted_before)
    return Deleted(deleted)


def scan(view: Reader, asked: Scan) -> Steps[Scanned]:
    budget, span, limit, keys_only = view.budget, asked.span, asked.limit, asked.keys_only
    records: list[Record] = []
    full_at_bytes = budget.read_bytes + limits.PAGE_BYTES_MAX if asked.paged else inf

    def visit(key: bytes, found: Version) -> bool:
        if len(records) == limit or budget.read_bytes >= full_at_bytes:
            return False
        records.append(record := without_value(key, found) if keys_only else view.load(found))
        budget.read((len(key) + len(record.value)) * 4 // 3)
        return True

    if isinstance(span, bytes):
        found = yield from _find(view, span)
        unread, is_cut_short = int(found is not None and not visit(span, found)), False
    else:
        budget.start_scan()
        stop = yield from view.each(span, visit, asked.reverse)
        unread, is_cut_short = 0, stop is not None and len(records) != limit
        if stop is not None and not is_cut_short:
            unread = 1 + (yield from view.count(span.beyond(stop, asked.reverse)))
    budget.examined += len(records) + unread
    return Scanned(records, len(records) + unread, is_cut_short)


def holds(view: Reader, compare: Compare) -> Steps[bool]:
    budget = view.budget
    relates, field, operand = _RELATIONS[compare.relation], compare.field, compare.operand
    seen = False

    def visit(key: bytes, found: Version) -> bool:
        nonlocal seen
        seen = True
        budget.examined += 1
        if field is not Field.VALUE:
            return bool(relates(getattr(found, field.name.lower()), operand))
        budget.read(len(value := view.load(found).value))
        return bool(relates(value, operand))

    if not isinstance(compare.span, bytes):
        budget.start_scan()
        if (yield from view.each(compare.span, visit)) is not None:
            return False
    elif found := (yield from _find(view, compare.span)):
        return visit(compare.span, found)
    return seen or (field is not Field.VALUE and bool(relates(0, operand)))


def _find(view: Reader, key: bytes) -> Steps[Version | None]:
    if view.is_behind():
        yield from view.seek(key)
    return view.find(key)
