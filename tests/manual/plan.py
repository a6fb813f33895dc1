"""Decide which blocks of a page run here, and refuse a page that has one which nothing runs."""

import json
import re

from tests.manual.pages import ROOT

_RUNNABLE = {"sh", "console", "python", "pycon"}
_MAKEFILE = (ROOT / "Makefile").read_text()


def blocks_to_run(page):
    chosen = []
    for block in page.blocks:
        place = f"{page.name}:{block.line}"
        if block.mark == "run by":
            assert _reads(block.argument, page), f"{place}: {block.argument} never reads this page"
        elif block.mark == "file":
            later = [it.code for it in page.blocks if it.line > block.line]
            assert block.argument in "".join(later), f"{place}: no later block uses this file"
            chosen.append(block)
        elif block.language == "json":
            json.loads(block.code)
        elif targets := _only_make_targets(block):
            assert all(map(_recipe, targets)), f"{place}: the Makefile lacks one of {targets}"
        elif block.language != "text":
            assert page.cluster and block.language in _RUNNABLE, f"{place}: nothing runs this block"
            chosen.append(block)
    return chosen


def _only_make_targets(block):
    targets = re.findall(r"^make ([\w-]+) *(?:#.*)?$", block.code, re.MULTILINE)
    return targets if len(targets) == len(block.code.splitlines()) else []


def _recipe(target):
    found = re.search(rf"^{re.escape(target)}:.*\n((?:\t.*\n)+)", _MAKEFILE, re.MULTILINE)
    return found[1] if found else ""


def _reads(runner, page):
    """Whether the file names the page. For a make target, any file beside its tests may."""
    if runner.startswith("make "):
        folders = re.findall(r"tests/[\w/]+(?=/)", _recipe(runner.removeprefix("make ")))
        files = [file for folder in folders for file in (ROOT / folder).glob("*.py")]
    else:
        files = ROOT.glob(runner)
    return any(page.name.rpartition("/")[2] in file.read_text() for file in files)
