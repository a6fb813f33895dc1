"""The README's examples run, and print what it says they print."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from kvstore.testing import LocalCluster

README = (Path(__file__).parent.parent / "README.md").read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="the examples use curl")
@pytest.mark.parametrize("shift", [0, 1])
def test_the_examples_work_through_any_node(shift):
    with LocalCluster() as cluster:
        text = re.sub(
            r"http://127\.0\.0\.1:740(\d)",
            lambda port: cluster.urls[(int(port[1]) + shift) % 3],
            README,
        )
        examples = re.findall(r"^curl (.*?)\n# (.*?)$", text, re.MULTILINE | re.DOTALL)
        assert len(examples) == 5
        for arguments, promised in examples:
            command = f"curl --silent --noproxy '*' {arguments}"
            assert subprocess.check_output(command, shell=True, text=True) == promised

        [program] = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
        exec(program, names := {})
        with names["db"] as db:
            assert [db.get(key) for key in ("acct/a", "acct/b", "report")] == [80, 20, "done"]
            assert db.session("user-42").get("cart") == ["book"]
