"""Names reach a node unchanged through a proxy that normalises paths, or the call fails."""

import json
import posixpath
import re
from contextlib import closing
from urllib.parse import quote, unquote

import pytest

from kvstore import Client, InvalidRequest, NeedsUpgrade
from tests.client.harness import Proxy

NAMES = ["a", "a/b", "a//b", "a/", "/a", ".", "..", "a/../b", "a/./b", "a%2Fb", "%", "a?b", "a#b"]
NAMES += ["a b+é", "a\\b", "a;b", "a\0", b"\xff/\xfe"]


class Front(Proxy):
    """It may rewrite paths as nginx does, and may make its node look like one of release 0.2.0."""

    normalises, is_old = True, False

    def forward(self, seen):
        path, mark, query = seen.path.partition("?")
        if self.normalises:
            decoded = re.sub("/+", "/", unquote(path, "latin-1"))
            path = quote(posixpath.normpath(decoded), encoding="latin-1")
        if self.is_old and "_base64/" in path:
            error = {"code": "no_such_route", "message": f"there is nothing at {path!r}"}
            return 404, {}, json.dumps({"error": error}).encode()
        return super().forward(seen._replace(path=path + mark + query))


@pytest.fixture
def front(url):
    with closing(Front(url)) as front:
        yield front


@pytest.mark.parametrize("old_and_direct", [False, True])
def test_every_name_arrives_as_it_was_given(connect, front, url, old_and_direct):
    front.is_old, front.normalises = old_and_direct, not old_and_direct
    far = connect(front.url, discover=False)
    with Client(url) as near:
        for name in NAMES:
            with far.lock(name, wait=0) as held:
                revision = near.put(name, 1, fence=(name, held.fence))
            assert next(far.history(name)).revision == revision
            far.session(name).put(name, revision)
            assert [(it.key, it.value) for it in near.session(name).list()] == [(name, revision)]
            far.session(name).clear()
            assert not list(near.session(name).list())
        large = "v" * (2 << 20)
        far.put("large//../", large)
        assert near.get("large//../") == large


def test_an_old_node_behind_such_a_proxy_gets_only_the_names_that_survive(connect, front, url):
    front.is_old = True
    with pytest.raises(NeedsUpgrade, match="rewrites paths"):
        connect(front.url, discover=False, timeout=0.3).session("old/b").put("k", 1)
    far = connect(front.url, discover=False)
    assert not list(far.session("old").list())
    with far.lock("jobs/é 1", wait=0):
        far.session("me@example.com").put("cart/1", 1)


def test_a_name_never_leads_to_another_route(connect, front):
    far = connect(front.url, discover=False)
    far.put("k", 1)
    far.session("kept").put("k", 1)
    for call in (lambda: far.revoke_token("../kv/k"), lambda: far.session("kept").delete("")):
        with pytest.raises(InvalidRequest):
            call()
    assert far.get("k") == far.session("kept").get("k") == 1
