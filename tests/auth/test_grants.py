"""What a token may and may not touch, however a request wraps it."""

import asyncio
import itertools
import json
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec
import pytest
from click.testing import CliRunner

import kvstore
from kvstore.api import operations as ops
from kvstore.api.errors import Forbidden, Unauthenticated
from kvstore.api.rest import replies
from kvstore.api.secrets import new_token, token_hash
from kvstore.auth.caller import Caller
from kvstore.cli import main
from kvstore.service import core
from kvstore.state.access import AccessToken
from tests.auth.holders import FORBIDDEN, UNAUTHENTICATED, Holder
from tests.frontends.rest.leases_and_locks import grant, lock_path, post, revoke
from tests.frontends.rest.streams import brief, watch
from tests.session_wire import Session
from tests.wire import Http, add, eventually, get, put, read_reply

BEGIN = "/v1/transactions"


def caller_of(read=(), write=()):
    permits = [ops.Permit(p, False) for p in read] + [ops.Permit(p, True) for p in write]
    return Caller(AccessToken(bytes(32), "test", False, permits, 0))


def passes(check, *arguments):
    try:
        check(*arguments)
    except Forbidden:
        return False
    return True


def test_a_range_is_allowed_exactly_when_every_key_in_it_is():
    def words(letters, longest):
        lengths = range(longest + 1)
        return [bytes(w) for n in lengths for w in itertools.product(letters, repeat=n)]

    keys, bounds = words(b"\0abc\xff", 3), words(b"ab\xff", 2)
    for prefixes in itertools.combinations([b"", b"a", b"b", b"ab", b"a\xff", b"\xff"], 2):
        caller = caller_of(read=prefixes)
        for start, end in itertools.combinations([*sorted(bounds), ops.END], 2):
            covered = all(key.startswith(prefixes) for key in keys if start <= key < end)
            assert passes(caller.check_read, ops.Range(start, end)) == covered, (start, end)


@pytest.mark.parametrize(
    "action",
    [
        ops.Scan(b"b"),
        ops.Scan(b"b", revision=1),
        ops.Touch(b"b"),
        ops.Txn([ops.Compare(b"b", ops.Field.VALUE, ops.Relation.LESS, b"m")], []),
        ops.Release(b"b", 0, lease=1),
        ops.Compact(1),
        ops.SeedToken(bytes(32)),
    ],
)
def test_operations_that_have_no_json_form_are_checked_too(action):
    assert not passes(caller_of([b"a"], [b"a", b"b"]).check, action)


def wrappings(condition=None, operation=None):
    """Each way to send it. In some it would never run."""
    conditions, operations = [condition] * bool(condition), [operation] * bool(operation)
    step = {"if": conditions, "ops": operations}
    for txn in (
        {"if": conditions, "then": operations},
        {"if": conditions, "then": [], "else": operations},
    ):
        nested = {"op": "txn", "then": [], "else": [{"op": "txn"} | txn]}
        yield "/v1/txn", txn
        yield "/v1/txn", {"then": [nested]}
        yield "/v1/batch", {"ops": [nested]}
    yield BEGIN, step
    yield BEGIN, step | {"commit": True}


def test_no_wrapping_hides_an_operation_or_a_condition(admin, p):
    holder, secret = admin.issue(p + "in/", read=[p + "seen/"]), p + "out"
    revision = admin.put(secret, "7").ok["revision"]
    operations = [
        get(secret),
        get(secret, revision=revision),
        get(p + "seen/k", for_update=True),
        put(p + "seen/k"),
        add(secret, 0),
        {"op": "list", "prefix": p, "count_only": True},
        {"op": "list", "prefix": p + "in", "revision": revision},
        {"op": "delete", "start": p + "in/", "end": p + "z"},
        {"op": "append", "prefix": p + "in", "value": "v"},
    ]
    conditions = [
        {"key": secret, "at_least": 5},
        {"prefix": p, "count_at_most": 0},
        {"lock": secret, "fence": 1},
    ]
    for inner in [{"operation": o} for o in operations] + [{"condition": c} for c in conditions]:
        for path, body in wrappings(**inner):
            assert post(holder, path, body).error == FORBIDDEN, (path, body)
    assert admin.list(count_only=True).ok["revision"] == revision
    for path, body in wrappings({"key": p + "seen/k", "exists": False}, put(p + "in/k")):
        assert post(holder, path, body).status == 200, (path, body)


def test_a_refusal_is_the_same_whether_or_not_the_key_exists(admin, p):
    holder = admin.issue(p + "in/")
    before = holder.get(p + "out")
    assert admin.put(p + "out", "v").ok
    assert before.error == FORBIDDEN and holder.get(p + "out").body == before.body


def test_a_cursor_opens_no_other_keys(admin, p):
    holder = admin.issue(p + "in/")
    assert admin.run(*(put(p + key) for key in ("in/a", "in/b", "out/a", "out/b"))).ok
    assert admin.put(p + "out/a", "again").ok
    assert list(holder.values(prefix=p + "in/", limit=1)) == [p + "in/a", p + "in/b"]
    cursor = admin.list(prefix=p, limit=1).ok["cursor"]
    assert holder.list(cursor=cursor).error == FORBIDDEN
    assert holder.list(prefix=p + "in/", cursor=cursor).status == 400
    cursor = admin.request("GET", f"/v1/history/{p}out/a", limit=1).ok["cursor"]
    assert holder.request("GET", f"/v1/history/{p}in/a", cursor=cursor).status == 400


def test_a_token_that_only_writes_learns_nothing(admin, p):
    writer, key = admin.issue(write=[p]), p + "k"
    assert writer.put(key, "1").ok
    assert writer.run({"op": "append", "prefix": p, "value": "v"}).ok
    assert Session(writer, p).put("k", "v").ok
    for reply in (
        writer.get(key),
        writer.add(key, 0),
        writer.delete(key),
        writer.put(key, "2", {"If-None-Match": "*"}),
        writer.put(key, "2", lock=key, fence=1),
        post(writer, lock_path(key), {"ttl": 9}),
        post(writer, BEGIN, {"lock": [{"prefix": p}]}),
        Session(writer, p).get("k"),
    ):
        assert reply.error == FORBIDDEN
    assert admin.get(key).body == b"1"


def test_a_lease_is_only_its_own_tokens(admin, p):
    owner, other = admin.issue(p), admin.issue(p)
    for lease in grant(owner), post(owner, lock_path(p + "held"), {"ttl": 600}).ok["lease"]:
        assert owner.put(p + "k", "v", lease=lease).ok
        attach = put(p + "theirs") | {"lease": lease}
        begun = post(other, BEGIN, {"ops": [attach]}).ok["id"]
        for reply in (
            revoke(other, lease),
            other.put(p + "theirs", "v", lease=lease),
            other.batch([attach]),
            other.run({"op": "append", "prefix": p, "value": "v", "lease": lease}),
            post(other, f"{BEGIN}/{begun}", {"commit": True}),
            post(other, lock_path(p + "l"), {"lease": lease}),
        ):
            assert reply.error == FORBIDDEN
        assert list(admin.values(prefix=p)) == [p + "k"]
        assert revoke(admin, lease).ok
        assert revoke(owner, lease).error == (404, "lease_not_found")


def test_a_transaction_is_only_its_own_tokens_even_once_it_has_ended(admin, p):
    owner, other = admin.issue(p), admin.issue(p)
    for last in [get(p + "k")], [get(p + "k"), put(p + "k")]:
        path = f"{BEGIN}/{post(owner, BEGIN, {'mode': '2pl'}).ok['id']}"
        assert post(other, path, b"not a step").status == 400  # Which would abort its own.
        assert post(other, path, {"commit": True}).error == FORBIDDEN
        first = post(owner, path, {"ops": last, "commit": True}).ok
        assert post(other, path, {"commit": True}).error == FORBIDDEN
        assert other.request("DELETE", path).error == FORBIDDEN
        assert post(owner, path, {"commit": True}).ok == first


def test_a_forbidden_step_ends_its_transaction_and_an_admin_can_too(admin, p):
    owner = admin.issue(p)
    one, two = (f"{BEGIN}/{post(owner, BEGIN, {'ops': [put(p + k)]}).ok['id']}" for k in "ab")
    assert post(owner, one, {"ops": [put("elsewhere")]}).error == FORBIDDEN
    assert admin.request("DELETE", two).ok["aborted"]
    assert [post(owner, path, {"commit": True}).status for path in (one, two)] == [409, 409]


def test_another_token_gets_neither_a_replay_nor_a_second_write(admin, p):
    owner, other, key = admin.issue(p), admin.issue(p), {"Idempotency-Key": p}
    first = owner.add(p + "n", 1, key).ok
    assert other.add(p + "n", 1, key).error == (422, "idempotency_mismatch")
    assert owner.add(p + "n", 1, key).ok == first
    assert admin.get(p + "n").body == b"1"


def test_revoking_ends_watches_lock_waits_and_transactions(admin, p):
    holder, bystander, lock = admin.issue(p), admin.issue(p), lock_path(p + "l")
    assert post(admin, lock, {"ttl": 600}).ok
    assert post(holder, BEGIN, {"lock": [{"key": p + "k"}], "idle_timeout": 200, "timeout": 200}).ok
    with (
        ThreadPoolExecutor() as pool,
        watch(holder, holder.header, prefix=p) as ended,
        watch(bystander, bystander.header, prefix=p) as goes_on,
    ):
        waiting = pool.submit(post, holder, lock, {"ttl": 600, "wait": 600})
        eventually(lambda: admin.request("GET", lock).ok["waiters"])
        admin.revoke(holder)
        assert admin.put(p + "k", "after", timeout=30).ok
        assert ended.change()["error"]["code"] == "unauthenticated"
        assert ended.raw_line() == b""
        assert brief(goes_on.change()) == [("put", p + "k", "after")]
        assert waiting.result().error == UNAUTHENTICATED
    assert admin.request("GET", lock).ok["waiters"] == []


def test_a_long_read_shows_nothing_that_was_written_after_the_revocation(admin, p):
    holder = admin.issue(p)
    assert admin.run(*(put(f"{p}{n}") for n in range(1000))).ok
    counts = [{"op": "list", "prefix": p, "count_only": True}] * 300
    body = json.dumps({"ops": [*counts, get(p + "k")]})
    head = f"POST /v1/batch HTTP/1.1\r\nHost: localhost\r\nAuthorization: {holder.token}\r\n"
    with holder.connect() as link:
        link.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        assert admin.get(p + "0").status == 200  # By now the batch has begun.
        admin.revoke(holder)
        assert admin.put(p + "k", "too late").ok
        reply = read_reply(link)
    assert reply.status == 401 or reply.ok["results"][-1]["entry"] is None


@pytest.mark.parametrize("call", ["timetolive", "leases"])
def test_a_queued_read_of_leases_shows_nothing_from_after_the_revocation(admin, p, call):
    holder = post(admin, "/v1/tokens", {"name": "test", "admin": True}).ok
    holder = Holder(admin.url, holder["token"], holder["id"])
    lease = post(holder, "/v3/lease/grant", {"TTL": 600}).ok["ID"]
    assert admin.run(*(put(f"{p}{n}") for n in range(1000))).ok
    counts = {"ops": [{"op": "list", "prefix": p, "count_only": True}] * 200}

    def send(sender, path, form):
        link, body = links.enter_context(sender.connect()), json.dumps(form)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: {sender.token}\r\n"
        link.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        assert admin.get(p + "0").status == 200  # By now it has begun.
        return link

    with ExitStack() as links:
        for _ in range(core._SCANS_MAX):
            send(admin, "/v1/batch", counts)
        queued = send(holder, f"/v3/lease/{call}", {"ID": lease, "keys": True})
        admin.revoke(holder)
        key = b64encode(f"{p}late".encode()).decode()
        assert post(admin, "/v3/kv/put", {"key": key, "lease": lease}).ok
        late = post(admin, "/v3/lease/grant", {"TTL": 600}).ok["ID"]
        reply = read_reply(queued)
    assert reply.status == 401 or (key not in str(reply.ok) and late not in str(reply.ok))


def test_expiry_ends_a_token_and_its_watch(admin, guarded, p):
    for ttl in 0.3, 3, 30:  # A longer one only if this machine was too slow to start the watch.
        holder = admin.issue(p, ttl=ttl)
        with guarded.client(token=holder.token) as db:
            try:
                changes = db.watch(prefix=p)
            except Unauthenticated:
                continue
            with pytest.raises(Unauthenticated):
                next(changes)
        break
    assert holder.put(p + "k", "v").error == UNAUTHENTICATED
    assert holder.id not in [token["id"] for token in admin.tokens()]


def test_a_stranger_is_refused_before_the_body_is_sent(admin):
    head = b"PUT /v1/kv/k HTTP/1.1\r\nHost: localhost\r\n"
    head += b"Content-Length: 9\r\nExpect: 100-continue\r\n%s\r\n"
    for header in b"", b"Authorization: Bearer kv_wrong\r\n", b"Authorization: Bearer\r\n":
        with admin.connect() as link:
            link.sendall(head % header)
            reply = link.recv(4096)
        assert reply.startswith(b"HTTP/1.1 401") and b"WWW-Authenticate: Bearer" in reply
    assert "KV-Token" not in Http(admin.url).request("GET", "/nowhere").headers


def test_any_host_will_do_but_no_foreign_origin(admin):
    assert admin.list(limit=1).status == 200
    for headers, status in (
        ({"Host": "db.example"}, 200),
        ({"Authorization": admin.token}, 200),
        ({"Authorization": f"bearer  {admin.token}"}, 200),
        ({"Origin": "http://other.example"}, 403),
    ):
        assert admin.request("GET", "/v1/time", None, headers).status == status


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"name": ""}, "name"),
        ({"grants": [{"access": "read"}]}, "needs a prefix"),
        ({"grants": [{"prefix": "a", "access": "all"}]}, "access"),
        ({"grants": [{"prefix": "a", "access": "read"}], "admin": True}, "would not limit"),
        ({"grants": [{"prefix": f"{n:500}", "access": "read"} for n in range(20)]}, "8,192"),
        ({"hash": "kv_secret"}, "hash"),
        ({"hash": token_hash("")}, "empty token"),
        ({"ttl": 0}, "ttl"),
    ],
)
def test_a_bad_request_for_a_token_is_told_why(admin, form, cause):
    message = post(admin, "/v1/tokens", {"name": "n"} | form).json["error"]["message"]
    assert cause in message and "kv_secret" not in message


def test_a_token_of_ones_own_making_can_be_asked_for_twice(admin, p):
    secret, key = new_token(), {"Idempotency-Key": p}
    assert post(admin, "/v1/tokens", {"name": p}, key).status == 400
    form = {"name": p, "hash": token_hash(secret)}
    made = post(admin, "/v1/tokens", form, key).ok
    assert msgspec.to_builtins(msgspec.convert(made, replies.AccessToken)) == made
    assert post(admin, "/v1/tokens", form, key).ok == made
    assert post(admin, "/v1/tokens", form | {"admin": True}).status == 400
    assert [token for token in admin.tokens() if token["name"] == p] == [made]
    assert Holder(admin.url, secret).request("GET", "/v1/time").status == 200
    admin.revoke(Holder(admin.url, secret, made["id"]))
    assert "was revoked" in post(admin, "/v1/tokens", form).body.decode()


def test_calls_that_share_a_request_each_get_their_own_answer(admin, p):
    async def run():
        async with kvstore.AsyncClient(admin.url, token=admin.token) as db:
            made = await db.create_token("app", read=p, write=[p.encode()])
        async with kvstore.AsyncClient(admin.url, token=made["token"]) as db:
            calls = db.add(p + "n"), db.add("elsewhere")
            return await asyncio.gather(*calls, return_exceptions=True)

    allowed, refused = asyncio.run(run())
    assert allowed == 1 and isinstance(refused, Forbidden)


def test_the_commands(admin, p):
    def kv(*arguments, token=admin.token, exits=0):
        result = CliRunner().invoke(main, [*arguments, "--url", admin.url, "--token", token])
        assert result.exit_code == exits, result.output
        return result.output

    token = kv("token", "create", p, "--read-write", p, "--read", "etc/", "--ttl", "30d").strip()
    kv("put", p + "k", "v", token=token)
    assert "may not write 'etc/k'" in kv("put", "etc/k", "v", token=token, exits=6)
    [row] = [line.split("\t") for line in kv("token", "list").splitlines() if p in line]
    assert row[1:3] == [p, f"read 'etc/', read '{p}', write '{p}'"]
    listed = json.loads(kv("token", "list", "--json").splitlines()[-1])
    assert listed["expires"] - listed["created"] == pytest.approx(30 * 86_400)
    kv("token", "revoke", row[0])
    assert "no token" in kv("token", "revoke", row[0], exits=2)
    assert token not in kv("token", "revoke", token, exits=2)
    assert "revoked" in kv("get", p + "k", token=token, exits=6)


def test_the_command_line_gives_and_shows_the_grant_to_compact(admin):
    def run(*words):
        variables = {"KVSTORE_URL": admin.url, "KVSTORE_TOKEN": admin.token}
        return CliRunner().invoke(main, ["token", *words], env=variables).output

    assert json.loads(run("create", "compactor", "--read", "a", "--compact", "--json"))["compact"]
    assert "read 'a', compact" in run("list")


def test_an_enqueue_needs_a_write_grant_and_a_worker_needs_both():
    producer, reader = caller_of(write=[b"mail"]), caller_of(read=[b"mail"])
    worker, stranger = caller_of([b"mail"], [b"mail"]), caller_of([b"other"], [b"other"])
    enqueue, job = ops.Enqueue(b"mail", b"", ops.ValueType.TEXT, 1), (b"mail", 1, 1)
    for action, allowed in [
        (ops.Txn([], [], [enqueue]), [producer, worker]),
        (ops.Take(b"mail/dead", 1), [worker]),
        *(
            (ops.Batch([it]), [worker])
            for it in (ops.Ack(*job), ops.Retry(*job), ops.Extend(*job, 1))
        ),
    ]:
        callers = producer, reader, worker, stranger
        assert [it for it in callers if passes(it.check, action)] == allowed
