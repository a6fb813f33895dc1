"""`/openapi.json` covers the API, and real replies fit it.

`make openapi` has schemathesis send more requests, and new ones each time.
"""

import copy
import json
import os
import socket
from contextlib import closing
from http.client import HTTPConnection

import jsonschema_rs
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi import checks

from kvstore.api.rest import replies, requests
from kvstore.frontends.rest.inputs import ReadOptions, WriteOptions
from kvstore.frontends.rest.openapi import build
from kvstore.frontends.rest.routes import DESCRIBED
from tests.auth.holders import Guarded
from tests.wire import Http, eventually

MORE = int(os.environ.get("OPENAPI_REQUESTS", 0))
OPERATIONS = {
    operation["operationId"]: (path, method)
    for path, methods in build(DESCRIBED)["paths"].items()
    for method, operation in methods.items()
}
# A watch never ends, and a new member's address would be dialled. The tour covers both.
NOT_FUZZED = {"watch", "add_member"}
# Random ones are always refused, which would hide the rest of the request. tests/fuzz sends them.
OPAQUE = {"KV-Token", "KV-Context", "cursor"}
CONFORMANCE = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
BRIEF_S = 0.05


@pytest.fixture(scope="module")
def node():
    with Guarded(1, direct=True) as cluster:
        identity = cluster.admin().request("GET", "/v1/status").ok["cluster"]
        cluster.settings[1]["KVSTORE_CLUSTER"] = identity  # A lone node needs it to take a member.
        cluster.stop(1)
        cluster.start(1)
        cluster.wait_until_healthy()
        yield cluster.admin()
        assert "Traceback" not in cluster.log(1)


@pytest.fixture(scope="module")
def document(node):
    """Replies may gain fields, but here none may come that the document lacks."""
    document = Http(node.url).request("GET", "/openapi.json").ok
    for name, schema in document["components"]["schemas"].items():
        if hasattr(replies, name):
            schema["additionalProperties"] = False
    return document


@pytest.fixture(scope="module")
def schema(node, document):
    document = copy.deepcopy(document)
    for methods in document["paths"].values():
        for operation in methods.values():
            operation["parameters"] = [
                p for p in operation["parameters"] if p["name"] not in OPAQUE
            ]
    schema = schemathesis.openapi.from_dict(document)
    schema.config.update(base_url=node.url, headers=node.header)
    return schema


def test_it_is_valid_openapi(schema):
    schema.validate()


def test_no_two_routes_share_a_place_or_a_name(document):
    assert len(OPERATIONS) == len({route.name for route in DESCRIBED}) == len(DESCRIBED)


def test_no_optional_field_has_a_null_default(document):
    assert '"default":null' not in json.dumps(document, separators=(",", ":"))


def test_it_has_every_form_that_a_handler_takes(document):
    forms = [requests.Form, ReadOptions, WriteOptions]
    for form in forms:
        forms += form.__subclasses__()
    in_queries = {form for route in DESCRIBED for form in route.query}
    assert not [
        form
        for form in forms
        if form.__module__.startswith(("kvstore.api", "kvstore.frontends.rest"))
        and not (form.__subclasses__() or form in in_queries)
        and form.__name__ not in document["components"]["schemas"]
    ]


def test_limits_come_from_the_validating_types(document):
    put = document["paths"]["/v1/kv/{key}"]["put"]
    query = {each["name"]: each["schema"] for each in put["parameters"] if each["in"] == "query"}
    assert query.keys() == {"timeout", "lock", "fence", "ttl", "lease", "keep_ttl"}
    assert query["timeout"] == {
        "type": "number",
        "exclusiveMinimum": 0,
        "maximum": 60,
        "default": 5,
    }
    assert {"bearer": []} in put["security"]
    assert document["paths"]["/health"]["get"]["security"] == []


def test_a_tour_of_every_operation_succeeds_as_described(node, document, schema):
    """Random requests seldom name a lease or a transaction that exists."""
    toured = set()

    def call(name, body=None, /, status=200, query=None, **in_path):
        path, method = OPERATIONS[name]
        with_body = {} if body is None else {"body": body, "media_type": "application/json"}
        case = schema[path][method].Case(path_parameters=in_path, query=query, **with_body)
        response = case.call_and_validate(checks=CONFORMANCE, headers=node.header)
        assert response.status_code == status, response.text
        toured.add(name)
        return response.json() if "json" in response.headers["content-type"][0] else None

    def check(name, value):
        jsonschema_rs.validate(document | {"$ref": f"#/components/schemas/{name}"}, value)

    lease = call("grant_lease", {"ttl": 60})["id"]
    call("renew_lease", id=lease)
    call("get_lease", id=lease)
    call("put", {"a": 1}, query={"lease": lease}, key="k")
    call("add", query={"add": "1", "ttl": 60}, key="n")
    check("Entry", call("get", query={"entry": "true"}, key="k"))
    for options in {}, {"keys_only": "true"}, {"count_only": "true"}, {"limit": 1}:
        call("list", query=options)
    ops = [
        {"op": "put", "key_base64": "/w==", "value_base64": "/w=="},
        {"op": "get", "key": "k"},
        {"op": "list", "prefix": ""},
        {"op": "append", "prefix": "q/", "value": "v"},
        {"op": "add", "key": "n", "by": 1},
        {"op": "delete", "key": "x"},
        {"op": "txn", "if": [{"key": "k", "exists": False}], "else": []},
    ]
    call("txn", {"then": ops})
    call("txn", {"if": [{"key": "k", "exists": False}]}, status=412)
    call("batch", {"ops": [*ops, {"op": "add", "key": "k", "by": 1}]})

    first = call("begin", {"lock": [{"prefix": "q/"}, {"key": "k"}], "ops": ops})["id"]
    loser = call("begin", {"ops": [{"op": "get", "key": "n"}]})["id"]
    assert call("list_transactions")["open"] == 2
    call("step", {"commit": True}, id=first)
    call("step", {"ops": ops, "commit": True}, status=409, id=loser)
    call("abort", id=loser)

    call("txn", {"then": [{"op": "enqueue", "queue": "q", "value": {"a": 1}}]})
    assert call("get_queue", queue="q") == call("list_queues")["queues"][0]
    job = {"queue": "q", "receipt": call("take", {}, queue="q")["jobs"][0]["receipt"]}
    call("txn", {"then": [{"op": "extend", **job}, {"op": "ack", **job}]})
    call("txn", {"then": [{"op": "retry", **job}]}, status=412)

    fence = call("acquire_lock", {"lease": lease}, name="l")["fence"]
    call("acquire_lock", {"ttl": 1}, status=409, name="l")
    call("get_lock", name="l")
    assert call("list_locks")["locks"] and call("list_leases")["leases"]
    call("release_lock", query={"fence": fence}, name="l")
    call("revoke_lease", id=lease)
    call("delete", key="n")
    call("delete_range", query={"prefix": "q/"})
    call("history", key="k")
    call("revision_at", query={"at": 4e9})
    call("list_changes", query={"since": 0, "previous": "true"})
    call("find_names", query={"prefix": "k", "search": "K"})

    call("put_session_key", [1], query={"ttl": 60}, session="s", key="k")
    check("SessionVersions", call("get_session_key", query={"all": "true"}, session="s", key="k"))
    call("list_session", session="s")
    call("delete_session_key", session="s", key="k")
    call("delete_session", session="s")

    made = call("create_token", {"name": "n", "grants": [{"prefix": "", "access": "read"}]})
    call("list_tokens")
    assert call("whoami")["token"]["admin"]
    call("revoke_token", id=made["id"])
    check("Error", Http(node.url).request("GET", "/v1/status").json)

    with closing(HTTPConnection(*node.address)) as link:
        link.request("GET", "/v1/watch?after=1&initial=true&previous=true", headers=node.header)
        stream, last = link.getresponse(), call("status")["revision"]
        while (line := json.loads(stream.readline())).get("revision") != last:
            check("WatchLine", line)
        toured.add("watch")
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        call("add_member", {"id": 2, "peer": f"127.0.0.1:{held.getsockname()[1]}"})
        call("status")
        call("remove_member", id="2")
    eventually(lambda: call("time")["source"] != "unset")
    for name in "backup", "health", "metrics", "openapi", "dashboard":
        call(name)
    call("set_quota", query={"prefix": "q/", "max_bytes": 1000})
    assert call("list_quotas")["quotas"] and call("top", query={"limit": 3})["tokens"]
    call("remove_quota", query={"prefix": "q/"})
    call("dashboard_file", file="main.js")
    call("activity")
    assert toured == OPERATIONS.keys()


def shorten_waits(case):
    """Only those that are valid, so that a request is no more and no less so."""
    query, body = case.query, case.body
    if query and query.get("consistency") == "causal" and is_within(query.get("timeout", 5), 3600):
        query["timeout"] = BRIEF_S
    if isinstance(body, dict) and is_within(body.get("wait"), 86_400):
        body["wait"] = BRIEF_S


def is_within(value, most):
    try:
        return not isinstance(value, bool) and 0 < float(value) <= most
    except (TypeError, ValueError):
        return False


@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - NOT_FUZZED))
def test_generated_requests_get_the_replies_described(node, schema, name):
    path, method = OPERATIONS[name]
    operation = schema[path][method]
    modes = (
        [GenerationMode.POSITIVE, GenerationMode.NEGATIVE] if MORE else [GenerationMode.POSITIVE]
    )

    @settings(
        max_examples=MORE or 3,
        derandomize=not MORE,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]))
    def send(case):
        shorten_waits(case)
        response = case.call_and_validate(checks=CONFORMANCE)
        assert response.status_code not in (401, 500)
        # A batch answers 200, with an error in the place of each bad operation.
        if response.status_code < 400 and name != "batch":
            case.validate_response(response, checks=[checks.negative_data_rejection])
        if name == "begin" and "id" in response.json():  # Or its locks would hold up the rest.
            assert node.request("DELETE", f"/v1/transactions/{response.json()['id']}").ok

    send()
