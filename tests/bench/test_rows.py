"""Rows are chosen by name or by group."""

from bench.compare import priorities
from bench.compare.rows import GROUPS, ROWS, select


def test_no_name_means_two_things() -> None:
    names = [*GROUPS, *(row.name for row in ROWS)]
    assert len(set(names)) == len(names)


def test_the_order_of_importance_has_every_row_once() -> None:
    names = [row.name for row in priorities.in_order(ROWS)]
    assert sorted(names) == sorted(row.name for row in ROWS)
    assert set(names) >= priorities.MAIN_ROWS


def test_groups_and_rows_mix_and_each_row_is_taken_once() -> None:
    chosen = [row.name for row in select(["lock", "faults", "kill"])]
    assert chosen == ["lock", "kill", "freeze", "elections"]
    assert select([]) == [row for row in ROWS if row not in GROUPS["level"]]


def test_a_row_brings_those_that_it_needs_before_it() -> None:
    assert [row.name for row in select(["put-paced"])] == ["put-256", "put-paced"]
    assert [row.name for row in select(["get-kept"])] == ["get-100k", "get-1m", "get-kept"]
