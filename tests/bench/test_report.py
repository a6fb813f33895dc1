"""The table says that a target is met only when the figures show it."""

from collections.abc import Sequence

import pytest

from bench.measures import Sample
from bench.report import ETCD, OURS, Outcome, table
from bench.rows import ROWS


def outcome(name: str, ours: Sequence[float], etcd: Sequence[float]) -> Outcome:
    row = next(row for row in ROWS if row.name == name)
    return Outcome(row, {OURS: list(map(Sample, ours)), ETCD: list(map(Sample, etcd))})


@pytest.mark.parametrize(
    ("name", "ours", "etcd", "verdict"),
    [
        ("put-64", [200], [100], "met"),
        ("put-64", [199], [100], "MISSED"),
        ("put-64", [150, 900, 190], [100, 100, 1], "MISSED"),  # One lucky round does not count.
        ("put-64", [200], [], "-"),
        ("put-64", [], [100], "-"),
        ("kill", [250], [1000], "met"),
        ("kill", [251], [1000], "MISSED"),
        ("cli", [149], [], "met"),
        ("cli", [150], [], "MISSED"),
        ("idle", [91], [99], "met"),
        ("idle", [90], [50], "MISSED"),
        ("2pl-10", [500], [], "-"),
        ("elections", [0], [], "met"),
        ("elections", [0, 1, 0], [5, 5, 5], "MISSED"),  # One unlucky round does.
    ],
)
def test_verdicts(name: str, ours: list[float], etcd: list[float], verdict: str) -> None:
    assert outcome(name, ours, etcd).verdict() == verdict


def test_one_failed_round_voids_the_good_ones() -> None:
    puts = outcome("put-64", [900, 900], [100, 100, 100])
    puts.failures[OURS] = "1 of 9000 replies failed"
    assert (puts.verdict(), puts.figure(OURS), puts.figure(ETCD)) == ("FAILED", None, 100)


def test_the_table_has_both_figures_and_a_ratio_where_there_is_one() -> None:
    puts = Outcome(ROWS[0], {OURS: [Sample(15_000, 110)], ETCD: [Sample(6_000, 300)]})
    lines = table([puts, outcome("elections", [0], [0])]).splitlines()
    assert [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines[2:]] == [
        ["15,000", "6,000", "2.50x", ">= 2x", "met", "110 / 300"],
        ["0", "0", "-", "none", "met", "- / -"],
    ]
