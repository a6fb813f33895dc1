"""Generate the reference pages from the code. Each page is the same on any machine and Python."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
