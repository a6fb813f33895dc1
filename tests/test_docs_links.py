"""Every link to a page or an anchor leads somewhere, and the manual stays short."""

import re
from functools import cache

from docgen import ROOT
from docgen.markdown import anchor

WORDS_MAX = 26_000
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*ROOT.glob("*.md"), *(ROOT / "examples").rglob("*.md"), *MANUAL]
SOURCES = [ROOT / "Makefile", ROOT / "pyproject.toml", *(ROOT / "deploy").rglob("*")] + [
    path
    for folder in ("bench", "cluster", "examples", "kvstore", "tests")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".py", ".js", ".html", ".sh", ".yml")
]


def without_code_blocks(text):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", text)


def links_in(text):
    prose = re.sub(r"`[^`]*`", "", without_code_blocks(text))
    targets = re.findall(r"\]\(([^)\s]+)\)", prose) + re.findall(r"(?m)^\[.+\]: (\S+)", prose)
    return [it for it in targets if "://" not in it]


def mentions_in(text):
    """Pages that are named from the root, perhaps with an anchor or with a heading in quotes."""
    found = re.findall(r"""(?:"([^"\n]+)" in )?\b(docs/[\w/-]+\.md(?:#[\w-]+)?)""", text)
    return [f"{page}#{anchor(heading)}" if heading else page for heading, page in found]


@cache
def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", without_code_blocks(page.read_text("utf-8")))
    return {anchor(heading) for heading in headings}


def leads_somewhere(link, source):
    path, _, fragment = link.partition("#")
    target = (source.parent / path).resolve() if path else source
    return target.exists() and (not fragment or fragment in anchors_of(target))


def test_a_missing_page_or_anchor_is_noticed():
    text = "[a](docs/reference/api.md#consistency) [b](README.md#no) [c](no.md) [d](#no)"
    readme = ROOT / "README.md"
    assert [leads_somewhere(it, readme) for it in links_in(text)] == [True, False, False, False]
    assert mentions_in('See "Your CA" in docs/a.md.') == ["docs/a.md#your-ca"]


def test_no_link_in_a_page_is_broken():
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page in PAGES
        for link in links_in(page.read_text("utf-8"))
        if not leads_somewhere(link, page)
    ]
    assert not broken, "\n".join(broken)


def test_each_page_that_the_code_or_an_alert_names_exists():
    broken = [
        f"{source.relative_to(ROOT)}: {link}"
        for source in SOURCES + PAGES
        if source.is_file() and source != ROOT / "tests/test_docs_links.py"
        for link in mentions_in(source.read_text("utf-8"))
        if not leads_somewhere(link, ROOT / "README.md")
    ]
    assert not broken, "\n".join(broken)


def test_the_pages_that_are_written_by_hand_stay_short():
    texts = [page.read_text("utf-8") for page in MANUAL]
    words = sum(len(text.split()) for text in texts if not text.startswith("<!-- Generated"))
    assert words < WORDS_MAX
