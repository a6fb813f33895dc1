from itertools import count

import pytest

from kvstore.testing import LocalCluster
from tests.frontends.etcd.grpc_wire import Grpc
from tests.frontends.etcd.wire import V3
from tests.wire import Http

_prefixes = count()


@pytest.fixture(scope="module")
def node():
    with LocalCluster(1, direct=True) as cluster:
        yield cluster.url(1)
        assert "Traceback" not in cluster.log(1), cluster.log(1)


@pytest.fixture
def v3(node):
    return V3(node)


@pytest.fixture
def rpc(node):
    with Grpc(node) as client:
        yield client


@pytest.fixture(params=["v3", "rpc"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def v1(node):
    return Http(node)


@pytest.fixture
def p():
    return f"t{next(_prefixes):04d}/"
