"""Rows are chosen by name or by group."""

from bench.rows import GROUPS, ROWS, select


def test_no_name_means_two_things() -> None:
    names = [*GROUPS, *(row.name for row in ROWS)]
    assert len(set(names)) == len(names)


def test_groups_and_rows_mix_and_each_row_is_taken_once() -> None:
    chosen = [row.name for row in select(["lock", "faults", "kill"])]
    assert chosen == ["kill", "freeze", "elections", "lock"]
    assert select([]) == ROWS
