"""`Scan` and `Compare`: reading and testing keys as plain bytes, whatever their types."""

import operator

from kvstore.api import limits
from kvstore.api.operations import Compare, Field, Relation, Scan
from kvstore.state.keys import Record
from kvstore.state.reader import Reader, Version, without_value
from kvstore.state.results import Scanned
from kvstore.state.steps import Steps

_RELATIONS = {
    Relation.EQUAL: operator.eq,
    Relation.GREATER: operator.gt,
    Relation.LESS: operator.lt,
    Relation.NOT_EQUAL: operator.ne,
}


def scan(view: Reader, asked: Scan) -> Steps[Scanned]:
    budget = view.budget
    records: list[Record] = []
    count, limit, keys_only = 0, asked.limit, asked.keys_only
    full_at_bytes = budget.read_bytes + limits.PAGE_BYTES_MAX if asked.paged else None

    def visit(key: bytes, found: Version) -> bool:
        nonlocal count
        if limit is None or count < limit:
            if full_at_bytes and budget.read_bytes >= full_at_bytes:
                return False
            records.append(record := without_value(key, found) if keys_only else view.load(found))
            budget.read((len(key) + len(record.value)) * 4 // 3)
        count += 1
        return True

    stop = None
    if not isinstance(asked.span, bytes):
        budget.start_scan()
        stop = yield from view.each(asked.span, visit, asked.reverse)
    elif found := (yield from view.find(asked.span)):
        visit(asked.span, found)
    budget.examined += count
    yield budget.work()
    return Scanned(records, count, more=stop is not None)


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
    elif found := (yield from view.find(compare.span)):
        return visit(compare.span, found)
    return seen or (field is not Field.VALUE and bool(relates(0, operand)))
