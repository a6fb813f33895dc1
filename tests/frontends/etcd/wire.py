"""etcd's JSON API over plain HTTP, for either store."""

import http.client
import json
from base64 import b64encode
from contextlib import closing
from urllib.parse import urlsplit

from tests.wire import PATIENCE_S


def b64(data):
    return b64encode(data.encode() if isinstance(data, str) else data).decode()


def form(**fields):
    texts = "key", "range_end", "value", "name"
    return {name: b64(value) if name in texts else value for name, value in fields.items()}


def under(prefix, **fields):
    return form(key=prefix, range_end=prefix[:-1] + chr(ord(prefix[-1]) + 1), **fields)


class V3:
    """One node. Each request has a connection of its own, so threads may share this."""

    def __init__(self, url, token=None):
        self._host = urlsplit(url).netloc
        self._headers = {"Authorization": token} if token else {}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        """It keeps no connection."""

    def open(self, path, body):
        link = http.client.HTTPConnection(self._host, timeout=PATIENCE_S)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        link.request("POST", f"/v3/{path}", body, self._headers)
        return link

    def call(self, path, body):
        with closing(self.open(path, body)) as link:
            response = link.getresponse()
            return response.status, json.loads(response.read())

    def ok(self, path, body):
        status, reply = self.call(path, body)
        assert status == 200, reply
        return reply

    def error(self, path, body):
        status, reply = self.call(path, body)
        assert reply["error"] == reply["message"]
        return status, reply["code"], reply["error"].removeprefix("etcdserver: ")

    def put(self, key, value="v", **fields):
        return int(self.ok("kv/put", form(key=key, value=value, **fields))["header"]["revision"])

    def get(self, key, **fields):
        return self.ok("kv/range", form(key=key, **fields)).get("kvs", [None])[0]

    def grant(self, ttl=600, **fields):
        return self.ok("lease/grant", {"TTL": ttl, **fields})["ID"]

    def watch(self, *creates, then=()):
        orders = [*({"create_request": create} for create in creates), *then]
        return Stream(self.open("watch", "".join(map(json.dumps, orders)).encode()))


class Stream(closing):
    """Parses each HTTP chunk as one message, as etcd3gw does."""

    def __init__(self, link):
        super().__init__(link)
        self._response = link.getresponse()
        assert self._response.status == 200, self._response.read()
        assert self._response.chunked

    def __enter__(self):
        return self

    def message(self):
        """None at the stream's end."""
        file = self._response.fp
        chunk = file.read(int(file.readline(), 16))
        assert file.read(2) == b"\r\n"
        if chunk == b"\n":  # etcd sends it apart after a long message.
            return self.message()
        return json.loads(chunk) if chunk else None

    def await_bytes(self):
        self._response.fp.peek(1)

    def result(self):
        return self.message()["result"]

    def events(self, count):
        events = []
        while len(events) < count:
            events += self.result()["events"]
        return events
