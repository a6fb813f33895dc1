import pytest
from click.testing import CliRunner

from kvstore.cli import main
from kvstore.testing import LocalCluster


@pytest.fixture(scope="package")
def node():
    with LocalCluster(1, direct=True) as cluster:
        yield cluster


@pytest.fixture
def db(node):
    db = node.client()
    db.delete(all=True)
    return db


@pytest.fixture
def kv(node, db):
    """Runs a command in a pipe, and returns its output, or its complaint if it is meant to fail."""

    def kv(command, *arguments, stdin=None, exits=0, url=None):
        line = [*command.split(), "--url", url or node.url(1), *arguments]
        result = CliRunner().invoke(main, line, stdin, catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return result.stderr if exits else result.stdout_bytes

    return kv


@pytest.fixture
def said(node, db):
    """Runs a command in a pipe, and returns its standard error, whatever its exit code."""

    def said(line):
        return CliRunner().invoke(main, ["--url", node.url(1), *line.split()]).stderr

    return said
