"""Each front end encodes a message, and each event in it, once for all who share it."""

from unittest.mock import Mock

from kvstore.api.operations import END, Command, Put, Range, Txn, ValueType
from kvstore.frontends.etcd.calls import Call
from kvstore.frontends.etcd.gateway import handlers
from kvstore.frontends.etcd.messages import pb
from kvstore.frontends.etcd.streams import Stream, Watch
from kvstore.frontends.rest import encoding
from kvstore.frontends.rest.watch_lines import Format
from kvstore.frontends.rest.watches import LineSink
from kvstore.state.steps import SLICE
from kvstore.watches.hub import Hub
from kvstore.watches.messages import Subject
from kvstore.watches.watcher import Watcher
from tests.state.rig import Rig

SERVICE = Mock(cluster=7, revision=0, members=Mock(node_id=1, identify=lambda: (7, 1, 1)))
EVERYTHING = Range(b"", END)


def spy(monkeypatch, module, name):
    monkeypatch.setattr(module, name, found := Mock(wraps=getattr(module, name)))
    return found


def test_watchers_of_both_front_ends_share_their_encodings(monkeypatch):
    rig = Rig()
    hub, groups = Hub(lambda: rig.machine), []
    for span in b"door", EVERYTHING:
        for way in Format.LINES, Format.EVENT_STREAM, 0, 1:  # A number is the id of an etcd watch.
            groups.append([Mock(blocked=False) for _ in range(5)])
            for connection in groups[-1]:
                if isinstance(way, Format):
                    watcher = Watcher(Subject(span, way), LineSink(connection, SERVICE, way), 0)
                else:
                    channel = handlers.JsonChannel(Mock(connection=connection), [])
                    stream = Stream(Call(SERVICE, None, connection, b""), channel)
                    subject = Subject(span, channel.encode_event)
                    watcher = Watch(stream, way, subject, 0, pb.WatchCreateRequest()).watcher
                hub.add(watcher, 0)
    while hub.advance(0, keeping_up=True):
        pass
    ours, etcds = spy(monkeypatch, encoding, "event"), spy(monkeypatch, handlers, "fill_event")

    rig.apply(Command(Put(b"door", b"open", ValueType.TEXT)))
    hub.advance(0, keeping_up=True)

    assert ours.call_count == etcds.call_count == 1
    for connections in groups:
        first, *others = (connection.send.call_args.args[0] for connection in connections)
        assert b'"events":[{' in first and all(data is first for data in others)


def test_a_large_revision_is_encoded_a_slice_at_a_time(monkeypatch):
    rig, connection, encode = Rig(), Mock(), spy(monkeypatch, encoding, "event")
    hub, sink = Hub(lambda: rig.machine), LineSink(connection, SERVICE, Format.LINES)
    hub.add(Watcher(Subject(EVERYTHING, Format.LINES), sink, 0), 0)
    hub.advance(0, keeping_up=True)
    rig.apply(Command(Txn([], [Put(b"%d" % n, b"", ValueType.TEXT) for n in range(2 * SLICE)])))
    counts = set()
    while hub.advance(0, keeping_up=True):
        counts.add(encode.call_count)
    assert counts == {0, SLICE, 2 * SLICE} and connection.send.call_count == 2
