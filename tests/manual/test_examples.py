"""Every example of the README, the tutorial and the guides runs, and prints what its page shows."""

import shutil
from contextlib import ExitStack
from functools import cache

import pytest

from kvstore.testing import LocalCluster
from tests.manual import pages
from tests.manual.plan import blocks_to_run
from tests.manual.reader import Reader
from tests.ports import reserve_ports

GUIDES = sorted(f"docs/guides/{it.name}" for it in (pages.ROOT / "docs/guides").glob("*.md"))


@pytest.fixture(scope="module")
def shared_cluster():
    with ExitStack() as clusters:
        yield cache(lambda secure: clusters.enter_context(LocalCluster(direct=True, secure=secure)))


def empty(cluster):
    db = cluster.client()
    db.delete(all=True)
    for quota in db.quotas():
        db.remove_quota(quota["prefix"])


def follow(page, folder, shared_cluster):
    if not (blocks := blocks_to_run(page)):
        return
    for program in "curl", "jq":
        if not shutil.which(program) and any(f"{program} " in block.code for block in blocks):
            pytest.skip(f"its examples use {program}")
    first = reserve_ports(4)
    addresses = {"7411": str(first + 3)}  # Where pages open a backup.
    if page.cluster == "own":
        urls = [f"http://127.0.0.1:{first + n}" for n in range(3)]
        variables = {"KVSTORE_PORT": str(first)}
    else:
        empty(cluster := shared_cluster({"plain": False, "secure": True}[page.cluster]))
        urls, variables = cluster.urls, {}
    shown = "http://127.0.0.1:740{}"
    if page.cluster == "secure":
        shown = "https://db{}:7400"
        (folder / "cluster").mkdir()
        (folder / "cluster/admin.token").write_text(cluster.token)
        ca = shutil.copy(cluster.ca, folder / "cluster/ca.pem")
        variables = {"KVSTORE_TOKEN": cluster.token, "KVSTORE_CA": str(ca)}
    addresses |= {shown.format(node): url for node, url in enumerate(urls, 1)}
    with Reader(page, folder, addresses, variables | {"KVSTORE_URL": ",".join(urls)}) as reader:
        for block in blocks:
            reader.run(block)


@pytest.mark.parametrize("name", ["README.md", "docs/tutorial.md", *GUIDES])
def test_the_page_runs_from_top_to_bottom(name, tmp_path, shared_cluster):
    follow(pages.read(name), tmp_path, shared_cluster)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```console\n$ echo 1\n2\n```", "echo 1"),
        ("```console\n$ false\n...\n```", "exited with 1"),
        ("```sh\nfalse\ntrue\n```", "exited with 1"),
        ("```pycon\n>>> 1 + 1\n3\n```", "Expected"),
        ("```python\nassert False, 'it ran'\n```", "it ran"),
        ("```sh\necho https://db9:7400\n```", "another host"),
        ("```yaml\na: 1\n```", "nothing runs"),
        ("<!-- run by: make hosts -->\n```sh\ntrue\n```", "never reads"),
        ("<!-- file: a.py -->\n```python\n```", "no later block"),
        ("```sh\nmake nothing\n```", "Makefile lacks"),
    ],
)
def test_a_wrong_or_unrun_example_fails(text, complaint, tmp_path):
    page = pages.parse("wrong.md", f"<!-- cluster: own -->\n{text}\n")
    with pytest.raises(AssertionError, match=complaint):
        follow(page, tmp_path, None)
