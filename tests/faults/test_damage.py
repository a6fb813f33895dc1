"""A node's files are harmed. `bad_disks.py` does it to every file, and has the slower cases."""

import os
import shutil
import signal
from contextlib import closing, suppress

import pytest

from kvstore.backup import restore
from kvstore.server.disk.session_check import sessions_are_sound
from kvstore.storage.directory import DataDirectory
from kvstore.testing import ClusterError, LocalCluster
from tests.faults import damage
from tests.faults.damage import LOG, STATE, assert_whole, await_repair, contents, fill, flip_in
from tests.wire import Http, eventually, read_reply


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    data = tmp_path_factory.mktemp("healthy")
    with LocalCluster(1, data=data, direct=True) as cluster:
        fill(cluster)
    return data


@pytest.fixture
def data(healthy, tmp_path):
    shutil.copytree(healthy, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        pytest.param(LOG, flip_in(b"value150"), id="a flip in the log"),
        pytest.param(LOG, damage.cut, id="a cut log"),
        pytest.param(STATE, flip_in(b"value150"), id="a flip in a value"),
        pytest.param(f"sessions/{STATE}", damage.empty, id="emptied sessions"),
    ],
)
def test_a_lone_node_reports_damage_and_changes_nothing(data, launch, name, spoil):
    spoil(data / "node1" / name)
    before = contents(data)
    with pytest.raises(ClusterError, match=r"(damaged|missing).*Restore a backup"):
        launch(1, data=data, direct=True)
    assert contents(data) == before


def test_an_emptied_state_is_rebuilt_from_a_log_that_still_has_everything(data, launch):
    damage.empty(data / "node1" / STATE)
    assert_whole(cluster := launch(1, data=data, direct=True), 1)
    eventually(lambda: "data.mdb is gone or empty: rebuilding it from the log" in cluster.log(1))


def test_a_node_that_finds_damage_while_it_stops_does_not_start_again(data, launch):
    cluster = launch(1, data=data, direct=True)
    with Http(cluster.url(1)).connect() as link:
        link.sendall(
            b"GET /health HTTP/1.1\r\nHost: localhost\r\n"
            b"\r\nGET /v1/kv/key150 HTTP/1.1\r\nHost: localhost\r\n"
        )
        assert read_reply(link).ok
        os.kill(cluster.pid(1), signal.SIGTERM)
        eventually(lambda: "shutting down" in cluster.log(1))
        flip_in(b"value150")(cluster.data(1) / STATE)
        with suppress(ConnectionError):  # The scrub may find it first.
            link.sendall(b"\r\n")
        eventually(lambda: not cluster.is_running(1))
    assert "starting again" not in cluster.log(1) and (cluster.data(1) / "DAMAGED").exists()


def test_a_damaged_node_repairs_itself_once_there_is_a_healthy_majority(launch):
    fill(cluster := launch(direct=True))
    damage.hide_a_row(cluster.data(1) / STATE)  # Nothing reads it: the node has to look.
    await_repair(cluster, 1)
    assert "the state is damaged" in cluster.log(1)

    cluster.kill(1, 2)
    assert Http(cluster.url(3)).request("PUT", "/v1/sessions/bob/cart", b"only on 3", timeout=60).ok
    cluster.kill(3)
    flip_in(b"value150")(cluster.data(3) / LOG)
    damaged = contents(cluster.data(3))
    cluster.start(1, 3)
    eventually(lambda: "waits for a majority of healthy nodes" in cluster.log(3))
    assert Http(cluster.url(3)).put("k", "v", timeout=0.5).error[0] == 503
    assert contents(cluster.data(3) / "damaged/1") == damaged
    cluster.start(2)
    await_repair(cluster, 3)
    two = Http(cluster.url(2))
    eventually(lambda: two.request("GET", "/v1/sessions/bob/cart").body == b"only on 3")

    cluster.kill(2)  # The two that were repaired are a majority.
    assert Http(cluster.url(1)).put("k", "v", timeout=60).ok


@pytest.mark.parametrize(
    ("path", "log"), [("/v1/kv/key150", LOG), ("/v1/sessions/ann/cart", f"sessions/{LOG}")]
)
def test_a_flip_in_the_last_write_before_a_kill_never_brings_back_the_old_value(
    data, launch, tmp_path_factory, path, log
):
    cluster = launch(1, data=data, direct=True)
    assert Http(cluster.url(1)).request("PUT", path, b"the last write").ok
    cluster.kill(1)
    flip_in(b"the last write")(data / "node1" / log)
    with pytest.raises(ClusterError, match=r"log is damaged.*Restore a backup"):
        launch(1, data=data, direct=True)
    with pytest.raises(restore.RestoreError, match="log is damaged"):
        restore.from_directory(data / "node1", tmp_path_factory.mktemp("new"), 1)


@pytest.mark.parametrize(
    ("name", "spoil", "sound"),
    [
        (STATE, damage.empty, True),
        (f"sessions/{STATE}", flip_in(b"socks"), False),
        (f"sessions/{STATE}", damage.remove, False),
        (f"sessions/{LOG}", flip_in(b"socks"), False),
        ("sessions/log", damage.remove, False),
    ],
)
def test_a_repair_keeps_no_sessions_that_are_damaged(data, name, spoil, sound):
    spoil(data / "node1" / name)
    with closing(DataDirectory(data / "node1")) as directory:
        assert sessions_are_sound(directory.path / "sessions", directory.writer_lock) == sound
