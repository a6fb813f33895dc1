"""A node's files are harmed while it is down."""

import shutil

import pytest

from kvstore.testing import ClusterError, LocalCluster
from tests.wire import Http, eventually, put

VALUES = {f"key{n:03d}": f"value{n:03d}" for n in range(300)}
LOG, STATE = "log/0000000001.log", "state-1/data.mdb"


def fill(cluster, node):
    for key, value in VALUES.items():
        assert Http(cluster.url(node)).put(key, value, timeout=60).ok
    eventually(lambda: b"value299" in (cluster.data(node) / STATE).read_bytes())


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    data = tmp_path_factory.mktemp("healthy")
    with LocalCluster(1, data=data, direct=True) as cluster:
        fill(cluster, 1)
    return data


@pytest.fixture
def harmed(healthy, tmp_path):
    def harmed(name, harm):
        shutil.copytree(healthy, tmp_path, dirs_exist_ok=True)
        file = tmp_path / "node1" / name
        file.write_bytes(harm(file.read_bytes()))
        return tmp_path

    return harmed


def flip_in(text):
    return lambda data: data.replace(text, text[:-1] + bytes([text[-1] ^ 0x40]))


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        pytest.param(LOG, flip_in(b"value150"), id="a flip in the log"),
        pytest.param(LOG, lambda data: b"", id="an emptied log"),
        pytest.param(STATE, flip_in(b"value150"), id="a flip in a value"),
        pytest.param(STATE, flip_in(b"history"), id="a flip in a table's name"),
        pytest.param(STATE, flip_in(b"\xde\xc0\xef\xbe"), id="a flip in LMDB's magic"),
        pytest.param(STATE, lambda data: data[: len(data) // 2], id="a cut state"),
    ],
)
def test_damage_is_reported_and_the_node_does_not_start(harmed, launch, name, harm):
    with pytest.raises(ClusterError, match=r"(damaged|missing).*Move the data directory aside"):
        launch(1, data=harmed(name, harm), direct=True)


def test_an_emptied_state_is_rebuilt_from_a_log_that_still_has_everything(harmed, launch):
    cluster = launch(1, data=harmed(STATE, lambda data: b""), direct=True)
    assert Http(cluster.url(1)).values() == VALUES
    assert "recovered revision 0 from the state" in cluster.log(1)


def test_a_cut_log_loses_nothing_that_the_state_has(harmed, launch):
    cluster = launch(1, data=harmed(LOG, lambda data: data[: len(data) // 2]), direct=True)
    assert Http(cluster.url(1)).values() == VALUES


def test_rot_under_a_running_node_stops_it_and_the_others_carry_on(launch):
    cluster = launch(direct=True)
    fill(cluster, 3)
    cluster.stop(3)
    cluster.start(3)  # So that it holds none of the values in memory.
    with (cluster.data(3) / STATE).open("r+b") as file:
        data, at = file.read(), 0
        while (at := data.find(b"value000", at + 1)) != -1:
            file.seek(at)
            file.write(b"V")
    with pytest.raises(ConnectionError):
        Http(cluster.url(3)).get("key000", timeout=60)
    eventually(lambda: not cluster.is_running(3))
    assert "the state is damaged" in cluster.log(3)
    with pytest.raises(ClusterError, match="damaged"):
        cluster.start(3)
    assert Http(cluster.url(1)).values(timeout=60) == VALUES
    assert Http(cluster.url(2)).txn({"then": [put("k")]}, timeout=60).ok
