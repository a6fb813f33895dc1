"""Plain HTTP for tests. It never retries, never tidies a path, and never accepts a 500."""

import http.client
import json
import socket
import time
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import quote, urlencode, urlsplit

PATIENCE_S = 60  # For things that must happen. Only a failing test waits this long.


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def read(cls, response):
        reply = cls(response.status, response.headers, response.read())
        assert reply.status != 500, reply.body
        return reply

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def ok(self):
        """The JSON of a reply that must be a success."""
        assert self.status == 200, self.body
        return self.json

    @property
    def error(self):
        """The status and code of a reply that must be an error, in the documented shape."""
        assert self.status >= 400, self.body[:200]
        assert self.headers["Content-Type"] == "application/json"
        error = self.json["error"]
        assert error["message"] and isinstance(error["retryable"], bool)
        return self.status, error["code"]

    @property
    def token(self):
        assert "KV-Token" in self.headers, self.body[:200]
        return {"KV-Token": self.headers["KV-Token"]}


class Http:
    """One node. Each request has a connection of its own, so threads may share this."""

    def __init__(self, url):
        self.url = url
        self.address = urlsplit(url).hostname, urlsplit(url).port

    def request(self, method, path, body=None, headers=None, **query):
        if query:
            spelled = {k: str(v).lower() if isinstance(v, bool) else v for k, v in query.items()}
            path += "?" + urlencode(spelled)
        with closing(http.client.HTTPConnection(*self.address, timeout=2 * PATIENCE_S)) as link:
            link.request(method, path, body, headers or {})
            return Reply.read(link.getresponse())

    def get(self, key, headers=None, **query):
        return self.request("GET", path_of(key), None, headers, **query)

    def put(self, key, value, headers=None, **query):
        value = value.encode() if isinstance(value, str) else value
        return self.request("PUT", path_of(key), value, headers, **query)

    def delete(self, key, headers=None, **query):
        return self.request("DELETE", path_of(key), None, headers, **query)

    def add(self, key, by, headers=None, **query):
        return self.request("POST", path_of(key), None, headers, add=by, **query)

    def list(self, **query):
        return self.request("GET", "/v1/kv", **query)

    def pages(self, **query):
        yield (page := self.list(**query).ok)
        while page["cursor"]:
            yield (page := self.list(**query, cursor=page["cursor"]).ok)

    def entries(self, **query):
        return [entry for page in self.pages(**query) for entry in page["entries"]]

    def values(self, **query):
        return {entry["key"]: entry["value"] for entry in self.entries(**query)}

    def txn(self, body, headers=None, **query):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self.request("POST", "/v1/txn", body, headers, **query)

    def run(self, *operations):
        return self.txn({"then": operations})

    def batch(self, operations, headers=None, **query):
        body = json.dumps({"ops": operations}).encode()
        return self.request("POST", "/v1/batch", body, headers, **query)

    def connect(self):
        return socket.create_connection(self.address, timeout=PATIENCE_S)

    def raw(self, data):
        with self.connect() as link:
            link.sendall(data)
            return read_reply(link)


def read_reply(link, method="GET"):
    with closing(http.client.HTTPResponse(link, method=method)) as response:
        response.begin()
        return Reply.read(response)


def path_of(key):
    return "/v1/kv/" + quote(key, safe="")


def put(key, value="v"):
    return {"op": "put", "key": key, "value": value}


def get(key, **options):
    return {"op": "get", "key": key, **options}


def add(key, by):
    return {"op": "add", "key": key, "by": by}


def eventually(look):
    """Wait until `look` returns something true, and return that."""
    deadline = time.monotonic() + PATIENCE_S
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found
