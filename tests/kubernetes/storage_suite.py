"""`make kubernetes`: Kubernetes' own tests of its etcd layer, each on a new node."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

STORE = f"""#!/bin/sh
exec {sys.executable} -m kvstore serve --id 1 --listen 127.0.0.1:$1 --data "$2"
"""
TESTS_MIN = 74


def test_all_of_it_passes(tmp_path):
    (store := tmp_path / "store").write_text(STORE)
    store.chmod(0o755)
    suite = Path(shutil.which("storage.test") or "storage.test")
    # Go's tests expect to run in their package's folder.
    source = suite.parents[1] / "sid/usr/share/gocode/src/k8s.io/apiserver/pkg/storage/etcd3"
    variables = os.environ | {"STORE_CMD": str(store), "PYTHONPATH": str(Path(__file__).parents[2])}
    run = subprocess.run(
        [suite, "-test.v"], cwd=source, env=variables, capture_output=True, text=True
    )
    (log := tmp_path / "suite.log").write_text(run.stdout + run.stderr)
    assert re.findall(r"--- FAIL: (\S+)", run.stdout) == [] and run.returncode == 0, f"see {log}"
    assert len(re.findall(r"^--- PASS", run.stdout, re.MULTILINE)) >= TESTS_MIN
