"""`pytest -p tests.proxies.plugin --behind nginx` puts a proxy before each node of every cluster.

A node's URL, which it also advertises, is then its proxy's, so no client can go round it.
"""

import re

import pytest

from kvstore.testing import LocalCluster
from tests.proxies.programs import Proxy, from_the_page

# The tests that cannot apply, as patterns of their names, and why.
NOT_BEHIND_A_PROXY = {
    r"test_every_name_arrives_as_it_was_given.*True": "it needs an old node that has no proxy",
    r"test_a_waiter_that_is_never_told.*at the grant|test_a_transaction_whose_client_hung_up": (
        "a proxy may pass a hang-up on later than a request on another connection"
    ),
}


def pytest_addoption(parser):
    parser.addoption("--behind", choices=["nginx", "haproxy"], required=True)


def pytest_collection_modifyitems(items):
    for item in items:
        for pattern, reason in NOT_BEHIND_A_PROXY.items():
            if re.match(pattern, item.name):
                item.add_marker(pytest.mark.skip(reason=reason))


def pytest_configure(config):
    name, direct_url, start = config.getoption("behind"), LocalCluster.url, LocalCluster.start
    proxies = {}

    def proxy_of(cluster, node):
        if (cluster, node) not in proxies:
            proxies[cluster, node] = Proxy(name)
            cluster._exit.callback(proxies[cluster, node].close)
        return proxies[cluster, node]

    def url(cluster, node):
        assert not cluster.ca, "a test of the nodes' own TLS belongs in NOT_BEHIND_A_PROXY"
        return f"http://{proxy_of(cluster, node).address}"

    def start_with_proxies(cluster, *nodes):
        start(cluster, *nodes)
        for node in nodes:
            proxy = proxy_of(cluster, node)
            if not proxy.process:
                cluster._wait_for_node(node, "/health?local=true")
                proxy.start(from_the_page(name, [direct_url(cluster, node)]))

    LocalCluster.url, LocalCluster.start = url, start_with_proxies
