import asyncio
import threading
from contextlib import ExitStack, closing

import pytest

from kvstore import AsyncClient, Client
from kvstore.testing import LocalCluster
from tests.client.harness import Awaited, Proxy


@pytest.fixture(scope="package")
def lone_node():
    with LocalCluster(1, direct=True) as cluster:
        yield cluster


@pytest.fixture
def url(lone_node):
    """Of a node that has no keys."""
    with Client(lone_node.urls) as db:
        db.delete(all=True)
    return lone_node.url(1)


@pytest.fixture
def proxy(url):
    with closing(Proxy(url)) as proxy:
        yield proxy


@pytest.fixture
def loop():
    with closing(asyncio.new_event_loop()) as loop:
        (thread := threading.Thread(target=loop.run_forever)).start()
        yield loop
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


@pytest.fixture
def connect_as(loop):
    def connect_as(kind, *arguments, **options):
        client = kind(*arguments, **options)
        client = Awaited(client, loop) if kind is AsyncClient else client
        return clients.enter_context(closing(client))

    with ExitStack() as clients:
        yield connect_as


@pytest.fixture(params=[Client, AsyncClient])
def connect(request, connect_as):
    return lambda *arguments, **options: connect_as(request.param, *arguments, **options)


@pytest.fixture
def db(connect, url):
    return connect(url)


@pytest.fixture
def proxied(connect, proxy):
    """A client of the same node, all of whose requests pass the `proxy`."""
    return connect(proxy.url, discover=False)
