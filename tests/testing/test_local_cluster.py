"""`kvstore.testing`, used from a user's own project."""

import subprocess
import sys

PROGRAM = """
import cluster
from kvstore.testing import LocalCluster

with LocalCluster(1) as nodes:
    db = nodes.client()
    db.put("owner", cluster.OWNER)
    print(db.get("owner"))
"""


def test_it_starts_from_a_folder_with_a_module_called_cluster(tmp_path, monkeypatch):
    (tmp_path / "cluster.py").write_text("OWNER = 'the user'\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")  # The node sees the module too.
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True)
    assert printed == "the user\n"
