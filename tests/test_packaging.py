"""What the wheel installs, read from the build table in `pyproject.toml`."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
BUILD = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]


def test_the_wheel_claims_only_import_names_that_begin_with_kvstore():
    wheel = BUILD["targets"]["wheel"]
    # Any other option, such as `force-include`, could add a name that this test does not see.
    assert BUILD.keys() == {"targets"}
    assert wheel.keys() == {"only-include", "sources", "dev-mode-dirs"}
    names = {wheel["sources"].get(folder, folder) for folder in wheel["only-include"]}
    assert names == {"kvstore", "kvstore_cluster"}
