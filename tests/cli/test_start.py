"""A command starts and ends quickly, because it skips what it does not need."""

import os
import subprocess
import sys

from kvstore.cli import main


def run(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], text=True, timeout=30, **options)


def test_a_get_imports_no_other_command_and_no_heavy_library(node, db):
    db.put("k", "v")
    done = run("-v", "-m", "kvstore", "get", "k", "--url", node.url(1), capture_output=True)
    lines = done.stderr.splitlines()
    loaded = {line.split("'")[1] for line in lines if line.startswith("import '")}
    assert (done.returncode, done.stdout) == (0, "v")
    assert {name for name in loaded if ".commands." in name} == {"kvstore.cli.commands.keys"}
    assert not loaded & {"asyncio", "encodings.idna", "hashlib", "lmdb", "rich", "ssl", "zstandard"}


def test_the_exit_keeps_the_status_and_reports_output_that_was_lost(node, db):
    get = ["-m", "kvstore", "get", "k", "--url", node.url(1)]
    missing = run(*get, capture_output=True)
    assert (missing.returncode, missing.stderr.startswith("Error: there is no key")) == (1, True)
    db.put("k", "v")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed_pipe:
        assert run(*get, stdout=closed_pipe).returncode == 141


def test_every_command_is_listed_under_its_own_name():
    assert [command.name for command in main.commands.values()] == list(main.commands)
