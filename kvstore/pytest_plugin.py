"""Fixtures for users' own tests. pytest finds them through an entry point.

Every pytest run loads this file, so it imports nothing more until a fixture is used. It is outside
`kvstore.testing` because that loads `ssl` and `asyncio`, too early for those who patch with gevent.
"""

import os
import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from kvstore import Client
    from kvstore.testing import LocalCluster


@pytest.fixture(scope="session")
def kvstore_cluster() -> Iterator["LocalCluster"]:
    """A kvstore cluster of one node, shared by all tests. Define your own to have another.

    Each xdist worker has its own. A test that pauses or partitions nodes must undo that.
    """
    from kvstore.testing import LocalCluster

    # These may describe a real cluster. An empty variable counts as not set.
    unset = {name: "" for name in os.environ if name.startswith("KVSTORE_")}
    with LocalCluster(1, direct=True, environments={1: unset}) as cluster:
        yield cluster


@pytest.fixture
def kvstore_client(kvstore_cluster: "LocalCluster") -> Iterator["Client"]:
    """A `kvstore.Client` of `kvstore_cluster`, with no keys, sessions, leases, locks or jobs.

    Keys are emptied with one delete, so revisions go on rising. After a test that wrote to a
    session, left a lease or a job behind, or stopped a node, the cluster is founded anew at the
    same URLs. So do not keep a client from one test to the next.
    """
    cluster = kvstore_cluster
    if _has_lost_a_node(cluster) or _has_leases_or_jobs(cluster) or _has_had_sessions(cluster):
        _wipe_and_restart(cluster)
    with cluster.client() as client:
        client.delete(all=True)
        yield client


def _has_lost_a_node(cluster: "LocalCluster") -> bool:
    return not all(map(cluster.is_running, cluster.ids))


def _has_leases_or_jobs(cluster: "LocalCluster") -> bool:
    """Every lock is held under a lease."""
    for listed in "leases", "queues":
        page = cluster._get(cluster.ids[0], f"/v1/{listed}?limit=1")
        if page is None or page[listed]:
            return True
    return False


def _has_had_sessions(cluster: "LocalCluster") -> bool:
    """Sessions cannot be listed, but a read's token counts the writes to all of them."""
    from kvstore.api.rest.positions import parse_position

    with cluster.client() as client:
        session = client.session("any")
        session.get("any")
        return bool(session.token and parse_position(session.token)[1].vector)


def _wipe_and_restart(cluster: "LocalCluster") -> None:
    cluster.kill(*cluster.ids)
    for node in cluster.ids:
        shutil.rmtree(cluster.data(node))
    cluster.start(*cluster.ids)
    cluster.wait_until_healthy()
