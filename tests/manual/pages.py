"""Find the examples in the manual, and the marks that say how each is run.

A page names the cluster of its examples once, in a comment:

    <!-- cluster: plain -->   Three nodes that pages share, at http://127.0.0.1:7401 to 7403.
    <!-- cluster: secure -->  The same with TLS and access control, at https://db1:7400 to db3.
    <!-- cluster: own -->     None. The page starts `kvstore dev` itself.

Its `sh`, `console`, `python` and `pycon` blocks then run in order. The output that a `console` or
`pycon` block shows is checked. A `text` block is not an example, and a `json` block only has to
parse. A block inside a comment runs too, and readers do not see it. A block may have one mark:

    <!-- run by: make hosts -->             That target runs it, because it needs more than we have.
    <!-- run by: tests/test_deploy.py -->   That file runs it.
    <!-- file: worker.py -->                It is saved under this name, for a later block to use.
    <!-- background until: Ready -->        It keeps running. The page goes on once it prints this.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]

_BLOCK = re.compile(
    r"(?:^ *<!-- (?P<mark>run by|file|background until): (?P<argument>[^\n]*?)(?: -->)?\n+)?"
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    line: int
    heading: str
    """The last heading of the second level before it."""
    language: str
    code: str
    mark: str | None
    argument: str | None


@dataclass(frozen=True)
class Page:
    name: str
    cluster: str | None
    blocks: list[Block]

    def code(self, heading, language):
        """The code of each block of one language in a section."""
        return [it.code for it in self.blocks if (it.heading, it.language) == (heading, language)]


def read(name):
    """`name` is a path from the repository's root."""
    return parse(name, (ROOT / name).read_text("utf-8"))


def parse(name, text):
    blocks = []
    for found in _BLOCK.finditer(text):
        before = text[: found.start("code")]
        heading = ["", *re.findall(r"^## (.*)", before, re.MULTILINE)][-1]
        line, code = before.count("\n"), dedent(found["code"])
        blocks.append(
            Block(line, heading, found["language"], code, found["mark"], found["argument"])
        )
    cluster = re.search(r"<!-- cluster: (\w+) -->", text)
    return Page(name, cluster and cluster[1], blocks)
