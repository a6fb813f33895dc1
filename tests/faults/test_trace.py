"""The file that `serve --trace` carries on from."""

from types import SimpleNamespace as Fake

import pytest

from kvstore.server import trace
from kvstore.server.settings import SettingsError
from kvstore_cluster.messages import Coordinator, Envelope


def start(path, node=1):
    member = Fake(
        id=node,
        is_voter=True,
        cluster=7,
        log=Fake(hard_state=Fake(epoch=1)),
        bully=Fake(primary=None),
        leading=None,
    )
    member.receive = lambda sender, envelope: setattr(member.bully, "primary", sender)
    return trace.Trace(path, member, Fake(send=lambda messages: None))


def test_a_vector_travels_with_a_message_and_outlasts_a_restart_and_a_torn_line(tmp_path):
    one, two = start(tmp_path / "1"), start(tmp_path / "2", node=2)
    two.send([(1, envelope := Envelope(7, 0, 1, Coordinator()))])
    one.receive(2, envelope)
    one.receive(2, envelope)
    with (tmp_path / "1").open("ab") as file:
        file.write(b'{"node":1,"ro')
    start(tmp_path / "1")
    assert [(line.role, line.vector) for line in trace.read(tmp_path / "1")] == [
        ("electing", {1: 1}),
        ("replica", {1: 2, 2: 1}),
        ("electing", {1: 3, 2: 1}),
    ]


@pytest.mark.parametrize("content", [b"notes", b"notes\n", b'{"node":1}\n', b"\xff\n"])
def test_another_kind_of_file_is_refused_and_left_alone(tmp_path, content):
    (path := tmp_path / "notes").write_bytes(content)
    with pytest.raises(SettingsError, match="is not a trace"):
        start(path)
    assert path.read_bytes() == content


def test_the_trace_of_another_node_and_a_missing_folder_are_refused(tmp_path):
    start(tmp_path / "1")
    with pytest.raises(SettingsError, match="is the trace of node 1"):
        start(tmp_path / "1", node=2)
    with pytest.raises(SettingsError, match="No such file or directory"):
        start(tmp_path / "absent" / "1")


def test_a_node_outlives_its_trace(tmp_path, caplog):
    one = start(path := tmp_path / "1")
    path.unlink()
    path.mkdir()
    for sender in (2, 3):
        one.receive(sender, Envelope(7, 0, 1, Coordinator()))
    assert caplog.text.count("the trace ends here") == 1
