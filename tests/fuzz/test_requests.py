"""Wrong requests, well framed, to every route of a real cluster.

`FUZZ_REQUESTS=20000 pytest tests/fuzz/test_requests.py` sends more, and new ones each time.
"""

import http.client
import json
import os
import re
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kvstore.api import limits
from kvstore.api.operations import Range
from kvstore.api.rest import positions
from kvstore.testing import LocalCluster
from tests.fuzz.inputs import CONDITIONS, OPERATIONS
from tests.wire import PATIENCE_S, Http, Reply, eventually, get

MORE = int(os.environ.get("FUZZ_REQUESTS", 0))
ERRORS = (Path(__file__).parents[2] / "docs/reference/errors.md").read_text()
DOCUMENTED = {
    (int(status), code)
    for statuses, code in re.findall(r"^\| ([45][\d, ]+) \| \[`(\w+)`", ERRORS, re.MULTILINE)
    for status in statuses.split(",")
}

# `LEASE`, `TXN`, `CLUSTER` and `CURSOR` stand for real ones.
OPS = [op | {"cursor": "CURSOR"} if "cursor" in op else op for op in OPERATIONS]
OPS += [{"op": "put", "key": "a", "value": 1, "lease": "LEASE"}, {"op": "list", "prefix": ""}]
VALID = [
    ("GET", "/v1/kv/a", {"revision": 1, "entry": "true", "consistency": "causal"}, None),
    ("HEAD", "/v1/kv/a", {}, None),
    ("PUT", "/v1/kv/a", {"ttl": 5, "keep_ttl": "false"}, {"a": 1}),
    ("PUT", "/v1/kv/a", {"lease": "LEASE", "lock": "l", "fence": 1}, "text"),
    ("POST", "/v1/kv/n", {"add": 1, "ttl": 1}, None),
    ("DELETE", "/v1/kv/a", {}, None),
    ("GET", "/v1/kv", {"prefix": "", "limit": 2, "reverse": "true", "revision": 1}, None),
    ("GET", "/v1/kv", {"cursor": "CURSOR", "keys_only": "true", "count_only": "false"}, None),
    ("DELETE", "/v1/kv", {"start": "a", "end": "b", "all": "false"}, None),
    *(("POST", "/v1/txn", {}, {"if": [it], "then": OPS[:1], "else": []}) for it in CONDITIONS),
    *(("POST", "/v1/txn", {}, {"then": [op]}) for op in OPS),
    ("POST", "/v1/batch", {}, {"ops": OPS}),
    ("POST", "/v1/transactions", {}, {"mode": "timestamp", "ops": OPS[2:4], "timeout": 0.05}),
    ("POST", "/v1/transactions", {}, {"lock": [{"prefix": "z"}], "idle_timeout": 0.01}),
    *(("POST", "/v1/transactions/TXN", {}, {"ops": [op], "commit": True}) for op in OPS),
    ("POST", "/v1/transactions/TXN", {}, {"step": 1, "if": CONDITIONS, "release": [{"key": "a"}]}),
    ("DELETE", "/v1/transactions/TXN", {}, None),
    ("GET", "/v1/transactions", {}, None),
    ("GET", "/v1/watch", {"prefix": "a", "after": 1, "previous": "true"}, None),
    ("GET", "/v1/watch", {"key": "a", "initial": "true"}, None),
    ("GET", "/v1/history", {"at": 4e9}, None),
    ("GET", "/v1/history/a", {"limit": 1, "cursor": "CLUSTER.1"}, None),
    ("POST", "/v1/leases", {}, {"ttl": 1}),
    ("POST", "/v1/leases/LEASE/renew", {}, None),
    ("GET", "/v1/leases/LEASE", {}, None),
    ("DELETE", "/v1/leases/5", {}, None),
    ("POST", "/v1/locks/l", {}, {"ttl": 0.01, "shared": True, "holder": "me"}),
    ("POST", "/v1/locks/m", {}, {"lease": "LEASE", "shared": True, "wait": 0}),
    ("GET", "/v1/locks/l", {}, None),
    ("DELETE", "/v1/locks/l", {"fence": 1}, None),
    ("PUT", "/v1/sessions/s/k", {"ttl": 1}, [1]),
    ("GET", "/v1/sessions/s/k", {"all": "true"}, None),
    ("GET", "/v1/sessions/s", {"limit": 1, "cursor": "aw"}, None),
    ("DELETE", "/v1/sessions/s", {}, None),
    # A new member would be dialed, so this stays one that is refused.
    ("POST", "/v1/members", {}, {"id": 1, "peer": "127.0.0.1:0", "read_only": True}),
    ("DELETE", "/v1/members/77", {}, None),
    ("GET", "/v1/backup", {"consistency": "causal"}, None),
    ("HEAD", "/v1/backup", {}, None),
    ("GET", "/v1/time", {}, None),
    ("GET", "/v1/status", {}, None),
    ("GET", "/health", {"local": "true"}, None),
]

NUMBERS = ["0", "-1", "-0.0", "1e-320", "1e308", "1e999", "NaN", "Infinity", "9" * 18, "9" * 5000]
NUMBERS += [str(n) for n in (2**31, 2**63 - 1, 2**63, -(2**63), 2**64, limits.TTL_S_MAX)]
JSON = [*NUMBERS, "null", "true", "[]", "{}", '""', '"\\ud800"', '"\\u0000"', '"\udcff"', '"²"']
JSON += [json.dumps("k" * 4096), json.dumps("é" * 2049), json.dumps("/" * 684), '"/w=="']
JSON += ["[" * n + "]" * n for n in (128, 129, 900, 20_000)]
JSON += ['[{"op":"txn","then":' * n + "[]" + "}]" * n for n in (15, 17, 400)]
ESCAPED = [*NUMBERS, "", "null", "inf", "%", "%zz", "%00", "%FF", "%ED%A0%80", "%C2%B2", "%0D%0A"]
ESCAPED += ["..", "%2F", "a/", "+", "%FF" * 4096, "%FF" * 4097, "k" * 7000, "a&a=a", "WILD"]
ESCAPED += ["CLUSTER." + "9" * 18, "CLUSTER-1-0000000000-1", "CLUSTER" + ("-" + "f" * 16) * 3]
PARAMETERS = sorted({name for _, _, query, _ in VALID for name in query} | {"key_base64", "%FF"})
HEADERS = ["KV-Token", "KV-Context", "Idempotency-Key", "If-Match", "If-None-Match", "Origin"]
HEADERS += ["Content-Type", "Content-Encoding", "Accept", "Last-Event-ID", "Host"]
HEADER_VALUES = [*NUMBERS, "", "*", '"1"', "\xff", "\xc2\xb2", "x" * 8000, "http://[", "[::1"]
HEADER_VALUES += ["application/json", "text/event-stream", "a.1", "CLUSTER." + "9" * 18]
HEADER_VALUES += ["CLUSTER.0." + "f" * 16 + "-" + "9" * 18, "CLUSTER.0" + ".1-0" * 128]


def places_in(value):
    if isinstance(value, dict | list):
        for name in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, name
            yield from places_in(value[name])


@st.composite
def requests(draw):
    """A valid request with one or two things wrong."""

    def pick(choices):
        return draw(st.sampled_from(choices))

    method, path, query, body = pick(VALID)
    query, root, headers, raw = {"timeout": 0.05} | query, json.loads(json.dumps([body])), {}, []
    if path in ("/v1/time", "/v1/status"):
        del query["timeout"]
    for _ in range(pick([1, 1, 2])):
        part = pick(["query", "query", "header", "path", "timeout", *["body"] * 6 * bool(body)])
        if part == "body":
            holder, name = pick(list(places_in(root)))
            holder[name] = f"<{len(raw)}>"
            raw.append(pick(JSON))
        elif part == "query":
            query[pick(pick([list(query) or PARAMETERS, PARAMETERS]))] = pick(ESCAPED)
        elif part == "header":
            headers[pick(HEADERS)] = pick(HEADER_VALUES)
        elif part == "path":
            path = path.rpartition("/")[0] + "/" + pick(ESCAPED)
        else:
            query["timeout"] = pick(NUMBERS)
    text = json.dumps(root[0]) if body else ""
    for number, piece in enumerate(raw):
        text = text.replace(f'"<{number}>"', piece)
    target = path + "?" + "&".join(f"{name}={value}" for name, value in query.items())
    return pick([1, 3]), method, target[:8000], headers, text


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(direct=True, flags=["--election-timeout", "2s"]) as cluster:
        eventually(lambda: cluster.primary() == 3)
        yield cluster


@pytest.fixture(autouse=True)
def every_node_lives(cluster):
    yield
    for node in cluster.ids:
        assert "Traceback" not in cluster.log(node), cluster.log(node)
        assert Http(cluster.url(node)).put("alive", "yes").ok


@pytest.fixture(scope="module")
def real(cluster):
    node, name = Http(cluster.url(1)), int(cluster.status(1)["cluster"], 16)
    wild = positions.Cursor(name, 1, Range(b"\xff" * 600, b"a" * 600), True)
    return {
        "LEASE": node.request("POST", "/v1/leases", b'{"ttl": 86400}').ok["id"],
        "CLUSTER": f"{name:x}",
        "CURSOR": positions.write_cursor(positions.Cursor(name, 1, Range(b"a", b"b"), False)),
        "WILD": positions.write_cursor(wild),
    }


@settings(
    derandomize=not MORE,
    database=None,
    deadline=None,
    max_examples=MORE or 300,
    suppress_health_check=list(HealthCheck),
)
@given(requests())
def test_a_wrong_request_gets_a_documented_answer(cluster, real, request_):
    number, method, target, headers, body = request_
    node = Http(cluster.url(number))
    if "TXN" in target:
        begun = node.request("POST", "/v1/transactions", b'{"timeout": 1}')
        real = real | {"TXN": begun.ok["id"]}

    def fill(text):
        return re.sub("|".join(real), lambda match: real[match[0]], text)

    with closing(http.client.HTTPConnection(*node.address, timeout=PATIENCE_S)) as link:
        headers = {name: fill(value) for name, value in headers.items()}
        link.request(method, fill(target), fill(body).encode(errors="surrogateescape"), headers)
        with closing(link.getresponse()) as response:
            assert response.status != 500
            if response.status >= 400 and method != "HEAD":
                assert (reply := Reply.read(response)).error in DOCUMENTED
                assert len(reply.body) < 4000


@pytest.mark.parametrize("read", [get("huge/1"), {"op": "list", "prefix": "huge/"}])
def test_a_reply_that_would_be_huge_is_refused(cluster, read):
    node, reads = Http(cluster.url(1)), [read] * (limits.OPERATIONS_MAX - 1)
    assert node.put("huge/1", b"x" * limits.VALUE_BYTES_MAX).ok
    too_large = 413, "too_large"
    assert node.run(*reads).error == too_large
    assert node.run({"op": "delete", "key": "a"}, *reads).error == too_large
    step = json.dumps({"ops": reads}).encode()
    assert node.request("POST", "/v1/transactions", step, timeout=60).error == too_large
    batch = node.batch(reads)
    assert len(batch.body) < limits.READ_BYTES_MAX + 200 * len(reads)
    assert batch.ok["results"][-1]["error"]["code"] == "too_large"
    assert node.delete("huge/1").ok
