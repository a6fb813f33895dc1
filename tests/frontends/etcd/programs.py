"""Skip the tests that need one of etcd's programs, if the one on PATH is missing or too old."""

import re
import shutil
import subprocess

import pytest


def needs_etcd_3_5(program, *version_arguments):
    if not shutil.which(program):
        return pytest.mark.skip(reason=f"{program} is not on PATH")
    said = subprocess.run([program, *version_arguments], capture_output=True, text=True).stdout
    version = re.search(r"(\d+)\.(\d+)\.(\d+)", said)
    is_old = not version or tuple(map(int, version.groups())) < (3, 5, 13)
    reason = f"the {program} on PATH is {version and version[0]}, and this needs 3.5.13 or later"
    return pytest.mark.skipif(is_old, reason=reason)
