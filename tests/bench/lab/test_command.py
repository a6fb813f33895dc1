"""The command line, and the page that it writes."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from bench.lab import __main__ as command
from bench.lab import mutex
from bench.lab.catalog import ALGORITHMS, FAMILIES
from bench.lab.global_state.naive import Polled
from bench.lab.mutex.central import Client
from bench.lab.report import page
from bench.lab.report.markup import prose, tag
from bench.lab.study import study


def lab(*arguments):
    return CliRunner().invoke(command.main, arguments, catch_exceptions=False)


def test_the_page_has_every_algorithm_with_its_diagram_and_needs_no_other_file():
    sections = [(it, [study(a, [3], 0, seeds=1) for a in it.algorithms]) for it in FAMILIES]
    html = page.of_everything(sections, 0, [])
    assert not re.search(r"https?:|<script|src=|url\(|@import", html)
    body = ElementTree.fromstring(html[html.index("<body>") : html.index("</html>")])
    articles = {article.get("id"): article for article in body.iter("article")}
    assert list(articles) == list(ALGORITHMS)
    for name, article in articles.items():
        assert [b.text for b in article.iter("b")][:3] == ["Promises:", "Assumes:", "From:"], name
        assert any("arrow" in shape.get("class") for shape in article.iter("g")), name
        lost = any("lost" in path.get("class", "") for path in article.iter("path"))
        assert lost == (name in ("election.bully", "election.majority_bully")), name
    assert "no Commit is sent" in "".join(articles["ordering.sequencer"].itertext())
    drawn = {ElementTree.tostring(next(article.iter("svg"))) for article in articles.values()}
    assert len(drawn) == len(articles), "two algorithms have the same diagram"


def test_the_product_never_imports_the_lab():
    root = Path(__file__).parents[3]
    sources = [*root.glob("cluster/**/*.py"), *root.glob("kvstore/**/*.py")]
    imports = re.compile(r"^\s*(from|import) bench\b", re.MULTILINE)
    assert sources and not [path for path in sources if imports.search(path.read_text("utf-8"))]


def test_text_stays_text():
    assert tag("p", "<i>", title='"') == '<p title="&quot;">&lt;i&gt;</p>'
    assert prose("`a<b`") == ["<p><code>a&lt;b</code></p>"]


def test_one_algorithm_runs_alone():
    result = lab("mutex.lamport", "-n", "7", "--seed", "3")
    assert result.exit_code == 0
    assert re.search(r"messages per entry, alone +18 +matches: 3\(N-1\)", result.output)


def test_a_small_difference_is_shown_with_enough_digits():
    output = lab("clocks.commit_wait").output
    measured, expected = re.search(r"([\d.]+) +differs: 2ε \(([\d.]+)\)", output).groups()
    assert float(measured) > float(expected)


def test_a_result_that_never_comes_is_reported(monkeypatch):
    monkeypatch.setattr(Polled, "on_answer", lambda *_: None)
    result = lab("global_state.naive")
    assert result.exit_code == 1
    assert "progress: no result after" in result.output


def test_a_fault_shows_what_it_breaks(tmp_path):
    result = lab("election.bully", "--fault", "partition", "--out", str(tmp_path / "run.html"))
    assert result.exit_code == 0
    assert "nodes [3, 5] all lead" in result.output
    assert "<svg" in (tmp_path / "run.html").read_text("utf-8")


def test_a_run_of_everything_fails_on_a_surprise_and_says_how_to_replay_it(monkeypatch, tmp_path):
    monkeypatch.setattr(command, "FAMILIES", [mutex.FAMILY])
    arguments = "-n", "4", "--out", str(tmp_path / "lab.html")
    assert lab(*arguments).exit_code == 0
    monkeypatch.setattr(Client, "request", Client.enter)
    result = lab(*arguments)
    assert result.exit_code == 1
    assert "mutex.central -n 4 --seed 0: exclusion" in result.output
    assert "Not expected" in (tmp_path / "lab.html").read_text("utf-8")


def test_an_algorithm_that_gets_stuck_still_gets_its_page(monkeypatch):
    monkeypatch.setattr(Client, "release", lambda client: None)
    studies = [study(algorithm, [3], 0, seeds=1) for algorithm in mutex.FAMILY.algorithms]
    surprises = list(studies[0].surprises())
    html = page.of_everything([(mutex.FAMILY, studies)], 0, surprises)
    assert "wait for ever" in html and "all at once is missing, not 3" in html


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("maekawa", "try mutex.maekawa"),
        ("mutex.maekava", "try mutex.maekawa"),
        ("paxos", "--help lists them"),
        ("mutex.central -n 2", "3<=x<=64"),
        ("mutex.central -n 65", "3<=x<=64"),
        ("mutex.central --seed x", "not a valid integer"),
        ("mutex.central --fault flood", "try crash or reset"),
        ("--fault crash", "needs the NAME"),
        ("--out nowhere/lab.html", "there is no folder nowhere"),
        ("--out .", "is a directory"),
    ],
)
def test_bad_arguments_get_a_clear_error(arguments, complaint):
    result = lab(*arguments.split())
    assert result.exit_code == 2
    assert complaint in result.output
