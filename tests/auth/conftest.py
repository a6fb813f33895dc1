"""One node serves most of these tests. Each keeps to its own prefix, `p`."""

from itertools import count

import pytest

from tests.auth.holders import Guarded

_prefixes = count()


@pytest.fixture(scope="package")
def guarded():
    with Guarded(1, direct=True) as cluster:
        yield cluster
        assert "Traceback" not in cluster.log(1), cluster.log(1)


@pytest.fixture
def admin(guarded):
    return guarded.admin()


@pytest.fixture
def p():
    return f"t{next(_prefixes):04d}/"
