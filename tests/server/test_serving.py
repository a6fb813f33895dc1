"""One real node."""

import socket

import pytest

from tests.wire import Http, eventually, get, put


@pytest.mark.parametrize("limit", [("--history-size", "1kB"), ("--history", "1ms")])
def test_history_trims_itself(launch, limit):
    cluster = launch(1, flags=limit)
    node = Http(cluster.url(1))
    assert node.run(put("a", "old"), put("b", "old")).ok["revision"] == 1
    assert node.batch([put("busy", "x" * 100)] * 50).ok
    eventually(lambda: cluster.status(1)["oldest_revision"] > 40)
    trimmed = 410, "history_trimmed"
    assert node.get("a", revision=1).error == node.list(revision=1).error == trimmed
    assert node.run(put("c"), get("a", revision=1)).error == trimmed
    assert node.txn({"if": [{"prefix": "a", "unchanged_since": 1}]}).error == trimmed
    assert node.values() == {"a": "old", "b": "old", "busy": "x" * 100}


def test_a_client_at_the_peer_port_is_dropped_with_a_hint(launch):
    cluster = launch(1, direct=True)
    host, port = cluster.status(1)["members"][0]["peer"].split(":")
    with pytest.raises(ConnectionError):
        Http(f"http://{host}:{port}").get("k")
    eventually(lambda: "clients belong on the --listen port" in cluster.log(1))
    assert Http(cluster.url(1)).put("k", "v").ok


def test_a_node_answers_to_the_names_it_is_given(launch):
    node = Http(launch(1, flags=["--allow-host", "db.example,Other.example"]).url(1))
    assert node.put("k", "v", {"Host": "other.example:7400"}).ok
    assert node.put("k", "v", {"Host": "third.example:7400"}).status == 403


def test_an_idle_connection_does_not_keep_a_node_from_stopping(launch):
    cluster = launch(1)
    with socket.create_connection(Http(cluster.url(1)).address):
        assert Http(cluster.url(1)).put("k", "v").ok
        cluster.stop(1)
    assert "shutting down" in cluster.log(1)
