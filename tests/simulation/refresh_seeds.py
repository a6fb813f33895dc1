"""Search for the planted bugs again, and write the seeds that show them into `known_seeds.py`."""

import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
TABLE = FOLDER / "known_seeds.py"


def main():
    command = [sys.executable, "-m", "pytest", FOLDER, "-k", "test_a_planted_bug_is_caught"]
    command += ["--numprocesses", "auto", "-rPf"]  # P shows what the tests that pass have printed.
    search = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if search.returncode:
        sys.exit(f"{search.stdout}\nA search has failed, so {TABLE.name} was not changed.")
    # A search ends at the seed that shows its bug, so each bug's last line is the one to keep.
    found = dict(re.findall(r"^(\w+): trying seed (\d+)$", search.stdout, re.MULTILINE))
    rows = "".join(f'    "{bug}": {seed},\n' for bug, seed in sorted(found.items()) if seed != "0")
    TABLE.write_text(re.sub(r"(?<=KNOWN_SEEDS = {\n)[^}]*", rows, TABLE.read_text()))
    print(rows, end="")


if __name__ == "__main__":
    main()
