"""Every route, with no token, a wrong one, and one for another prefix."""

import http.client
import json
from base64 import b64encode
from contextlib import closing
from typing import NamedTuple

import pytest

from kvstore.api.secrets import new_token
from kvstore.frontends.etcd.gateway import routes as etcd
from kvstore.frontends.rest.routes import DESCRIBED
from kvstore.frontends.route import Rule
from tests.frontends.rest.leases_and_locks import grant, post
from tests.wire import PATIENCE_S, put


class Case(NamedTuple):
    """A request about `mine/`. LEASE and TRANSACTION stand for ones that its owner has."""

    rule: Rule  # Said again here, so that no route is opened up by one edit.
    path: str = ""  # By default, the route's.
    body: object = None
    allowed: int = 200  # The status for one who may.


PUBLIC, TOKEN, KEYS, ADMIN = Rule.PUBLIC, Rule.TOKEN, Rule.KEYS, Rule.ADMIN
KEY = b64encode(b"mine/k").decode()
CASES = {
    "GET /v1/kv/{key}": Case(KEYS, "/v1/kv/mine/k"),
    "PUT /v1/kv/{key}": Case(KEYS, "/v1/kv/mine/k", 2),
    "DELETE /v1/kv/{key}": Case(KEYS, "/v1/kv/mine/k"),
    "POST /v1/kv/{key}": Case(KEYS, "/v1/kv/mine/k?add=1"),
    "GET /v1/kv": Case(KEYS, "/v1/kv?prefix=mine/"),
    "DELETE /v1/kv": Case(KEYS, "/v1/kv?prefix=mine/"),
    "POST /v1/txn": Case(KEYS, body={"then": [put("mine/k")]}),
    "POST /v1/batch": Case(KEYS, body={"ops": [put("mine/k")]}),
    "POST /v1/transactions": Case(KEYS, body={"ops": [put("mine/k")]}),
    "GET /v1/transactions": Case(ADMIN),
    "POST /v1/transactions/{id}": Case(KEYS, "/v1/transactions/TRANSACTION", {"commit": True}),
    "DELETE /v1/transactions/{id}": Case(KEYS, "/v1/transactions/TRANSACTION"),
    "GET /v1/watch": Case(KEYS, "/v1/watch?prefix=mine/"),
    "GET /v1/history": Case(TOKEN, "/v1/history?at=9999999999"),
    "GET /v1/history/{key}": Case(KEYS, "/v1/history/mine/k"),
    "GET /v1/changes": Case(KEYS, "/v1/changes?prefix=mine/"),
    "GET /v1/names": Case(KEYS, "/v1/names?prefix=mine/&search=k"),
    "GET /v1/leases": Case(ADMIN),
    "POST /v1/leases": Case(KEYS, body={"ttl": 60}),
    "POST /v1/leases/{id}": Case(KEYS, "/v1/leases/LEASE/renew"),
    "GET /v1/leases/{id}": Case(KEYS, "/v1/leases/LEASE"),
    "DELETE /v1/leases/{id}": Case(KEYS, "/v1/leases/LEASE"),
    "GET /v1/locks": Case(ADMIN),
    "POST /v1/locks/{name}": Case(KEYS, "/v1/locks/mine/l", {"ttl": 60}),
    "GET /v1/locks/{name}": Case(KEYS, "/v1/locks/mine/l"),
    "DELETE /v1/locks/{name}": Case(KEYS, "/v1/locks/mine/l?fence=1"),
    "GET /v1/queues": Case(ADMIN),
    "GET /v1/queues/{queue}": Case(KEYS, "/v1/queues/mine/q"),
    "POST /v1/queues/{queue}/take": Case(KEYS, "/v1/queues/mine/q/take", {}),
    "GET /v1/sessions/{place}": Case(KEYS, "/v1/sessions/mine%2Fs"),
    "PUT /v1/sessions/{place}": Case(KEYS, "/v1/sessions/mine%2Fs/k", 1),
    "DELETE /v1/sessions/{place}": Case(KEYS, "/v1/sessions/mine%2Fs"),
    "POST /v1/members": Case(ADMIN, body={"id": 9, "peer": "no port"}, allowed=400),
    "DELETE /v1/members/{id}": Case(ADMIN, "/v1/members/9"),
    "POST /v1/tokens": Case(ADMIN, body={"name": "n"}),
    "GET /v1/tokens": Case(ADMIN),
    "DELETE /v1/tokens/{id}": Case(ADMIN, "/v1/tokens/0123456789abcdef"),
    "GET /v1/whoami": Case(TOKEN),
    "GET /v1/backup": Case(ADMIN),
    "GET /v1/time": Case(TOKEN),
    "GET /v1/quotas": Case(TOKEN),
    "PUT /v1/quotas": Case(ADMIN, "/v1/quotas?prefix=unused/&max_bytes=1"),
    "DELETE /v1/quotas": Case(ADMIN, "/v1/quotas?prefix=unused/"),
    "GET /v1/top": Case(TOKEN),
    "GET /v1/activity": Case(TOKEN),
    "GET /v1/status": Case(TOKEN),
    "GET /metrics": Case(TOKEN),
    "GET /health": Case(PUBLIC),
    "GET /openapi.json": Case(PUBLIC),
    "GET /": Case(PUBLIC),
    "GET /dashboard/{file}": Case(PUBLIC, "/dashboard/absent", allowed=404),
}
UNIMPLEMENTED = Case(TOKEN, allowed=501)
ETCD_CASES = {
    **{f"kv/{call}": Case(KEYS, body={"key": KEY}) for call in ("range", "put", "deleterange")},
    "kv/txn": Case(KEYS, body={"compare": [{"key": KEY}]}),
    "kv/compaction": Case(KEYS, body={"revision": 1 << 60}, allowed=400),
    "watch": Case(KEYS, body={"create_request": {"key": KEY}}),
    "lease/grant": Case(KEYS, body={"TTL": 60}),
    "lease/keepalive": Case(KEYS, body={"ID": "LEASE"}),
    **{
        f"{alias}lease/{call}": Case(rule, body={"ID": "LEASE"})
        for alias in ("", "kv/")
        for call, rule in [("revoke", KEYS), ("timetolive", KEYS), ("leases", ADMIN)]
    },
    "lock/lock": Case(KEYS, body={"name": KEY, "lease": "LEASE"}),
    "lock/unlock": Case(KEYS, body={"key": KEY}),
    "election/campaign": Case(KEYS, body={"name": "bWluZS9l", "lease": "LEASE"}),
    "election/proclaim": Case(KEYS, body={"leader": {"key": KEY, "rev": 1}}, allowed=500),
    "election/resign": Case(KEYS, body={"leader": {"key": KEY, "rev": 1}}),
    **{f"election/{call}": Case(KEYS, body={"name": "bWluZQ=="}) for call in ("leader", "observe")},
    **{f"maintenance/{call}": Case(TOKEN) for call in ("status", "alarm", "defragment")},
    "auth/status": Case(TOKEN),
    "cluster/member/list": Case(PUBLIC),
    "auth/authenticate": Case(PUBLIC, body={"password": "wrong"}, allowed=400),
    **{f"auth/{call}": UNIMPLEMENTED for call in ("enable", "disable")},
    **{f"{of}/{{call}}": UNIMPLEMENTED for of in ("auth/user", "auth/role", "cluster/member")},
    **{
        f"maintenance/{call}": UNIMPLEMENTED
        for call in ("downgrade", "hash", "hashkv", "snapshot", "transfer-leadership")
    },
}
CASES |= {f"GET /{path}": Case(PUBLIC) for path in ("version", "livez", "readyz")}
CASES |= {f"POST /{v}/{path}": case for v in ("v3", "v3beta") for path, case in ETCD_CASES.items()}
# They name no key, and any token that writes may.
MAKES_A_LEASE = {"POST /v1/leases", "POST /v3/lease/grant", "POST /v3beta/lease/grant"}


def name_of(route):
    return f"{route.method} {route.label or route.path}"


def test_there_is_a_case_for_each_route_and_no_other():
    assert set(map(name_of, [*DESCRIBED, *etcd.routes])) == set(CASES)


@pytest.fixture(scope="module")
def holders(guarded):
    admin = guarded.admin()
    return admin.issue("mine/", compact=True), admin.issue("other/"), admin.issue(read=["other/"])


@pytest.mark.parametrize("route", [*DESCRIBED, *etcd.routes], ids=name_of)
def test_a_route_keeps_its_rule(route, admin, holders):
    case, (owner, stranger, reader) = CASES[name_of(route)], holders
    assert route.rule is case.rule
    text = json.dumps([case.path or route.path, case.body])
    if "LEASE" in text:
        text = text.replace("LEASE", grant(owner))
    if "TRANSACTION" in text:
        text = text.replace("TRANSACTION", post(owner, "/v1/transactions", {}).ok["id"])
    path, body = json.loads(text)

    def status(token, method=route.method):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with closing(http.client.HTTPConnection(*admin.address, timeout=PATIENCE_S)) as link:
            link.request(method, path, None if body is None else json.dumps(body), headers)
            with closing(link.getresponse()) as response:
                assert response.status != 401 or "KV-Token" not in response.headers
                return response.status

    revision = admin.put("mine/k", "1").ok["revision"]
    refused = {None: 401, new_token(): 401}
    if case.rule is ADMIN:
        refused[owner.token] = 403
    if case.rule in (KEYS, ADMIN):
        refused[reader.token] = 403
        if name_of(route) not in MAKES_A_LEASE:
            refused[stranger.token] = 403
    for token, expected in {} if case.rule is PUBLIC else refused.items():
        assert status(token) == expected
        assert route.method != "GET" or status(token, "HEAD") == expected
    assert admin.list(count_only=True).ok["revision"] == revision

    entitled = {PUBLIC: None, TOKEN: reader.token, KEYS: owner.token, ADMIN: admin.token}
    assert status(entitled[case.rule]) == case.allowed
    if route.path.endswith(("/lock/lock", "/campaign")):  # Or its alias would wait for it.
        admin.request("DELETE", f"/v1/leases/{body['lease']}")
