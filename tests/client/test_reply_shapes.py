"""The client and the command line keep up with the shapes in `kvstore.api.rest.replies`.

They do not import that module, because it would slow the start of every command.
"""

import msgspec
import pytest

from kvstore.api.rest import replies
from kvstore.cli.documents import to_json
from kvstore.client.results import WireEntry, WireEvent, WireVersion

STAMPS = {"revision": 3, "created": 2, "version": 1, "timestamp": "5.0"}
TEXT = {"key": "a", "value": msgspec.Raw(b'"b"'), "type": "text", **STAMPS}
BINARY = {"key_base64": b"\xff", "value_base64": b"\xfe", "type": "bytes", **STAMPS}


@pytest.mark.parametrize(
    ("decoded", "sent"),
    [
        (WireEntry, replies.Entry),
        (WireEvent, replies.PutEvent),
        (WireEvent, replies.DeleteEvent),
        (WireVersion, replies.SessionEntry),
    ],
)
def test_the_client_decodes_every_field_that_a_node_sends(decoded, sent):
    unasked = {"bytes"}  # Only a list of one level has it.
    assert set(sent.__struct_fields__) - unasked <= set(decoded.__struct_fields__)


@pytest.mark.parametrize(
    "event",
    [
        replies.PutEvent(**TEXT, lease="7", previous=replies.Entry(**TEXT)),
        replies.PutEvent(**BINARY, expires=9.5),
        replies.DeleteEvent(key="a", revision=4, timestamp="6.0", expired=True),
    ],
)
def test_the_command_line_prints_an_event_as_the_node_sent_it(event):
    sent = replies.encode(event)
    printed = msgspec.json.encode(to_json(msgspec.json.decode(sent, type=WireEvent).to_change()))
    assert msgspec.json.decode(printed) == msgspec.json.decode(sent)
