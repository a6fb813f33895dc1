"""Short ways to ask for leases and locks."""

import json
from urllib.parse import quote


def post(node, path, body, headers=None, **query):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return node.request("POST", path, body, headers, **query)


def grant(node, ttl=600):
    return post(node, "/v1/leases", {"ttl": ttl}).ok["id"]


def revoke(node, lease):
    return node.request("DELETE", f"/v1/leases/{lease}")


def lock_path(name):
    return "/v1/locks/" + quote(name, safe="")
