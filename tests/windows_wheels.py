"""Every package that an install on Windows asks for has a wheel for it. This needs the index."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
WINDOWS = {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"}


@pytest.mark.parametrize("python", ["3.11", "3.14"])
def test_pip_finds_a_wheel_of_each_dependency(python, tmp_path):
    # pip would evaluate the markers for this machine, whatever `--platform` says.
    wanted = [
        f"{it.name}{it.specifier}"
        for it in map(Requirement, PROJECT["dependencies"])
        if not it.marker or it.marker.evaluate(WINDOWS)
    ]
    target = ["--platform=win_amd64", f"--python-version={python}", "--only-binary=:all:"]
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", tmp_path]
    assert subprocess.run([*download, *target, *wanted]).returncode == 0
