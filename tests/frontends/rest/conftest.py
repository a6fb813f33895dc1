"""One cluster serves all these tests. Each keeps to its own prefix, `p`."""

from itertools import count

import pytest

from kvstore.testing import LocalCluster
from tests.wire import Http, eventually

_prefixes = count()


@pytest.fixture(scope="package")
def cluster():
    # Long, so that a busy machine causes no election.
    with LocalCluster(direct=True, flags=["--election-timeout", "2s"]) as cluster:
        eventually(lambda: cluster.primary() == 3)  # So that no hand-over is still to come.
        yield cluster


@pytest.fixture(autouse=True)
def no_input_leaves_a_traceback(cluster):
    before = {node: len(cluster.log(node)) for node in cluster.ids}
    yield
    for node in cluster.ids:
        cluster.status(node)
        assert "Traceback" not in (logged := cluster.log(node)[before[node] :]), logged


@pytest.fixture
def a(cluster):
    return Http(cluster.url(1))


@pytest.fixture
def b(cluster):
    return Http(cluster.url(2))


@pytest.fixture
def c(cluster):
    return Http(cluster.url(3))


@pytest.fixture
def p():
    return f"t{next(_prefixes):04d}/"
