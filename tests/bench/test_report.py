"""The table says that a target is met only when the figures show it."""

from collections.abc import Sequence
from xml.etree import ElementTree

import pytest

from bench import page
from bench.compare import chart, results, summary
from bench.compare.drivers.latency import Latency
from bench.compare.errors import BenchError
from bench.compare.measures import Sample
from bench.compare.report import table
from bench.compare.results import Outcome, Record
from bench.compare.rows import ROWS, select
from bench.compare.setups import ETCD, OURS


def outcome(name: str, ours: Sequence[float], etcd: Sequence[float]) -> Outcome:
    row = next(row for row in ROWS if row.name == name)
    return Outcome(row, Record({OURS: list(map(Sample, ours)), ETCD: list(map(Sample, etcd))}))


@pytest.mark.parametrize(
    ("name", "ours", "etcd", "verdict"),
    [
        ("put-64", [300], [100], "met"),
        ("put-64", [299], [100], "MISSED"),
        ("put-64", [150, 900, 190], [100, 100, 1], "MISSED"),  # One lucky round does not count.
        ("put-64", [250], [], "-"),
        ("put-64", [], [100], "-"),
        ("kill", [250], [1000], "met"),
        ("kill", [251], [1000], "MISSED"),
        ("cli-get", [149], [149], "met"),
        ("cli-get", [149], [30], "MISSED"),
        ("cli-get", [150], [], "MISSED"),
        ("idle", [96], [99], "met"),
        ("idle", [95], [50], "MISSED"),
        ("2pl-10", [500], [], "-"),
        ("elections", [0], [], "met"),
        ("elections", [0, 1, 0], [5, 5, 5], "MISSED"),  # One unlucky round does.
    ],
)
def test_verdicts(name: str, ours: list[float], etcd: list[float], verdict: str) -> None:
    assert outcome(name, ours, etcd).verdict() == verdict


def test_one_failed_round_voids_the_good_ones() -> None:
    puts = outcome("put-64", [900, 900], [100, 100, 100])
    puts.record.failures[OURS] = "1 of 9000 replies failed"
    assert (puts.verdict(), puts.figure(OURS), puts.figure(ETCD)) == ("FAILED", None, 100)


def test_the_table_has_the_spread_and_a_verdict_on_latency() -> None:
    ours = [Sample(rate, 110, latency=Latency(2000, 31_000)) for rate in (15_000, 18_000, 12_000)]
    etcd = [Sample(6000, 300, latency=Latency(9000, 30_000))] * 3
    line = table([Outcome(ROWS[0], Record({OURS: ours, ETCD: etcd}))]).splitlines()[2]
    assert "|".join(cell.strip() for cell in line.split("|")[2:-1]) == (
        "15,000|6,000|2.50 (2 to 3)|>= 3x|**MISSED**|2 / 9|31 / 30|**MISSED**|110 / 300"
    )


def test_a_rerun_replaces_only_its_row_and_what_follows_from_it(tmp_path) -> None:
    file = tmp_path / "results.json"
    for name, rate in ("put-100k", 1000), ("put-1m", 900), ("put-1m", 700):
        results.save(file, name, outcome(name, [rate], [500]).record)
    found = results.outcomes(select(["scale"]), results.load(file))
    assert {it.row.name: it.figure(OURS) for it in found} == {
        "put-100k": 1000,
        "put-1m": 700,
        "put-kept": 70,
    }


def test_the_page_keeps_its_prose() -> None:
    text = "Before.\n<!-- bench a -->\nold\n<!-- /bench -->\nAfter.\n"
    assert page.filled(text, {"a": "new"}) == text.replace("old", "\nnew\n")
    with pytest.raises(BenchError, match="has no"):
        page.filled("<!-- bench b -->\n" + text, {"b": "new"})


def test_the_summary_takes_the_interface_that_suits_etcd_best() -> None:
    figures = {"put-256": 5, "grpc-put": 9, "put-latency": 5, "grpc-put-latency": 9, "get-256": 5}
    records = {name: outcome(name, [10], [etcd]).record for name, etcd in figures.items()}
    assert [(it.row.title, it.figure(ETCD)) for it in summary.outcomes(records)] == [
        ("puts/s, 256 in flight (etcd: gRPC)", 9),
        ("median put, one at a time, µs (etcd: JSON)", 5),
    ]


def test_no_earlier_figure_outlives_its_results(tmp_path) -> None:
    file, doc, readme = tmp_path / "results.json", tmp_path / "page.md", tmp_path / "README.md"
    doc.write_text("<!-- bench tls -->\n98,765\n<!-- /bench -->\n")
    readme.write_text("<!-- bench summary -->\n98,765\n<!-- /bench -->\n")
    results.save(file, "kill", outcome("kill", [12], [1234]).record)
    page.main.callback(file, doc, readme)
    for text in doc.read_text(), readme.read_text():
        assert "1,234" in text
        assert "98,765" not in text


def test_every_group_has_one_place_on_the_page() -> None:
    assert sorted(name for it in page.SECTIONS for name in it.groups) == sorted(page.GROUPS)


def test_the_chart_puts_half_the_time_where_it_puts_twice_the_rate() -> None:
    rows = [
        outcome("put-64", [200], [100]),
        outcome("kill", [50], [100]),
        outcome("get-64", [9], [1]),
    ]
    dots = ElementTree.fromstring(chart.svg(rows)).findall("{*}circle")
    rate, time, best = (float(dot.get("cx")) for dot in dots)
    assert rate == time < best
