"""The files in `deploy/`, and their page, use only flags, variables and paths that exist."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from kvstore.api.limits import CONNECTIONS_MAX
from kvstore.cli import main
from tests.manual import pages

ROOT = Path(__file__).parent.parent
FILES = ["Dockerfile", "compose.yaml", "kubernetes.yaml", "kvstore.service"]
PAGE = (ROOT / "docs/guides/deploying.md").read_text()


def code_of(name):
    return re.sub(r"(^| )#.*", "", (ROOT / "deploy" / name).read_text(), flags=re.MULTILINE)


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def flags_of(command):
    return {flag for parameter in main.commands[command].params for flag in parameter.opts}


@pytest.mark.parametrize("name", ["Dockerfile", "kubernetes.yaml", "kvstore.service"])
def test_a_node_is_started_with_flags_that_exist_and_is_secure(name):
    flags = flags_in(re.split(r"\bserve\b", code_of(name))[1])
    assert "--settings" in flags and flags <= flags_of("serve") - {"--insecure"}


def test_the_commands_on_the_page_have_their_flags():
    commands = re.findall(r"kvstore (init|serve|status) (.*)", PAGE.replace("\\\n", ""))
    assert len(commands) >= 3
    for command, rest in commands:
        assert flags_in(rest) <= flags_of(command)


def test_the_scripts_on_the_page_parse_and_name_files_that_exist():
    for block in pages.parse("deploying.md", PAGE).blocks:
        subprocess.run(["bash", "-n"], input=block.code, text=True, check=True)
    for path in re.findall(r"deploy/[\w.]*\w", PAGE):
        assert (ROOT / path).exists(), path


def test_every_variable_exists():
    used = set(re.findall(r"KVSTORE_[A-Z_]+", PAGE + "".join(map(code_of, FILES))))
    known = {it.envvar for command in main.commands.values() for it in command.params}
    assert used and used <= known - {"KVSTORE_INSECURE"}


@pytest.mark.parametrize("name", ["compose.yaml", "kvstore.service"])
def test_a_node_may_open_a_file_for_each_connection(name):
    [files] = re.findall(r"nofile\W+(\d+)", code_of(name), re.IGNORECASE)
    assert int(files) > CONNECTIONS_MAX + 1000


def test_the_image_keeps_temporary_files_on_its_volume():
    [volume] = re.findall(r"^VOLUME (.*)", code_of("Dockerfile"), re.MULTILINE)
    assert f"TMPDIR={volume}\n" in code_of("Dockerfile")


def test_systemd_restarts_a_node_however_it_ended():
    assert "\nRestart=always\n" in code_of("kvstore.service")


def test_the_image_is_built_from_all_that_the_wheel_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
    kept = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert set(kept) == {"pyproject.toml", project["project"]["readme"], *packages}
