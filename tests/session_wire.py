"""One session on one node, over plain HTTP."""

from urllib.parse import quote


class Session:
    def __init__(self, node, name):
        self._node = node
        self.path = "/v1/sessions/" + quote(name, safe="")

    def get(self, key, headers=None, **query):
        return self._node.request("GET", self._path_of(key), None, headers, **query)

    def put(self, key, value, headers=None, **query):
        value = value.encode() if isinstance(value, str) else value
        return self._node.request("PUT", self._path_of(key), value, headers, **query)

    def delete(self, key, headers=None, **query):
        return self._node.request("DELETE", self._path_of(key), None, headers, **query)

    def list(self, headers=None, **query):
        return self._node.request("GET", self.path, None, headers, **query)

    def clear(self, headers=None):
        return self._node.request("DELETE", self.path, None, headers)

    def versions(self, key, headers=None, **query):
        return self.get(key, headers, all=True, **query).ok["versions"]

    def values(self, headers=None, **query):
        return {entry["key"]: entry["value"] for entry in self.list(headers, **query).ok["entries"]}

    def _path_of(self, key):
        return f"{self.path}/{quote(key, safe='')}"


def context_of(reply):
    return {"KV-Context": reply.headers["KV-Context"]}
