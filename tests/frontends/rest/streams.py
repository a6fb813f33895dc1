"""A watch over plain HTTP."""

import http.client
import json
from contextlib import closing, contextmanager
from urllib.parse import urlencode

from tests.wire import PATIENCE_S

AS_EVENTS = {"Accept": "text/event-stream"}


class Stream:
    def __init__(self, response):
        assert response.status == 200, response.read()
        self.headers = response.headers
        self.raw_line = response.readline

    def line(self):
        return json.loads(self.raw_line())

    def change(self):
        """The next line that is not a progress notice."""
        while (line := self.line()).get("events") == []:
            pass
        return line

    def event(self):
        """The next server-sent event's id and data."""
        lines = iter(lambda: self.raw_line().rstrip(b"\n"), b"")
        fields = dict(line.decode().split(": ", 1) for line in lines)
        return fields.get("id"), json.loads(fields["data"])


@contextmanager
def watch(node, headers=None, **query):
    with closing(http.client.HTTPConnection(*node.address, timeout=PATIENCE_S)) as link:
        link.request("GET", f"/v1/watch?{urlencode(query)}", headers=headers or {})
        with closing(link.getresponse()) as response:
            yield Stream(response)


def brief(line):
    return [(event["event"], event["key"], event.get("value")) for event in line["events"]]
