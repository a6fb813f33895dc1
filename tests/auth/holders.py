"""Clusters with access control but no TLS, and plain HTTP as the holder of a token."""

from kvstore.api.secrets import new_token, token_hash
from kvstore.testing import LocalCluster
from tests.frontends.rest.leases_and_locks import post
from tests.wire import Http

SETTING = "KVSTORE_ADMIN_TOKEN_HASH"
FORBIDDEN, UNAUTHENTICATED = (403, "forbidden"), (401, "unauthenticated")


class Guarded(LocalCluster):
    """`settings` are each node's variables, and can be changed for its next start."""

    def __init__(self, nodes, configured=None, **options):
        self.admin_token = new_token()
        self.settings = {node: {} for node in range(1, nodes + 1)}
        for node in self.settings if configured is None else configured:
            self.settings[node][SETTING] = token_hash(self.admin_token)
        super().__init__(nodes, environments=self.settings, **options)

    def start(self, *nodes):
        self.token = self.admin_token
        super().start(*nodes)

    def admin(self, node=1):
        return Holder(self.url(node), self.admin_token)


class Holder(Http):
    def __init__(self, url, token, id=None):
        super().__init__(url)
        self.token, self.id = token, id
        self.header = {"Authorization": f"Bearer {token}"}

    def request(self, method, path, body=None, headers=None, **query):
        return super().request(method, path, body, self.header | (headers or {}), **query)

    def at(self, url):
        return Holder(url, self.token, self.id)

    def issue(self, *both, read=(), write=(), **fields):
        grants = [{"prefix": prefix, "access": "read"} for prefix in (*both, *read)]
        grants += [{"prefix": prefix, "access": "write"} for prefix in (*both, *write)]
        made = post(self, "/v1/tokens", {"name": "test", "grants": grants} | fields).ok
        return Holder(self.url, made["token"], made["id"])

    def revoke(self, holder):
        assert self.request("DELETE", f"/v1/tokens/{holder.id}").ok["revoked"]

    def tokens(self):
        return self.request("GET", "/v1/tokens").ok["tokens"]
