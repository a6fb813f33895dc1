"""Tokens across nodes, restarts, upgrades and restores."""

import io
import json
from contextlib import ExitStack

import msgspec
import pytest
from click.testing import CliRunner

from kvstore import Client, Revocation
from kvstore.api.secrets import new_token, token_hash
from kvstore.backup import file, restore
from kvstore.cli import main
from tests.auth.holders import FORBIDDEN, SETTING, UNAUTHENTICATED, Guarded, Holder
from tests.frontends.rest.leases_and_locks import grant, post, revoke
from tests.session_wire import Session
from tests.wire import Http, eventually, get, put, read_reply


@pytest.fixture(scope="module")
def three():
    """Node 1 is started without the setting."""
    with Guarded(3, configured=[2, 3], flags=["--election-timeout", "2s"]) as cluster:
        cluster.admin(3).tokens()
        yield cluster
        assert not [node for node in cluster.ids if "Traceback" in cluster.log(node)]


def sent_while_behind(cluster, change, requests):
    """Node 1 sleeps through `change`, and finds what `requests` makes of it waiting."""
    with ExitStack() as stack:
        cluster.pause(1)
        try:
            holder, links = change(), []
            for line, body in requests:
                data = json.dumps(body).encode() if body else b""
                head = f"{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: {holder.token}\r\n"
                links.append(stack.enter_context(Http(cluster.url(1)).connect()))
                links[-1].sendall(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        finally:
            cluster.resume(1)
        return [read_reply(link).status for link in links]


def test_a_node_that_lags_honours_a_new_token_and_a_revocation_at_once(three, p):
    admin = three.admin(3)
    assert admin.put(p + "k", "before").ok
    three.links.delay_only({(2, 1): 0.05, (3, 1): 0.05})
    try:
        asked = [(f"GET /v1/kv/{p}k", None), (f"PUT /v1/kv/{p}new", 1), ("GET /v1/time", None)]
        assert sent_while_behind(three, lambda: admin.issue(p), asked) == [200] * 3

        holder, deputy = admin.issue(p), admin.issue(admin=True)
        begun = [post(holder, "/v1/transactions", {}).ok["id"] for _ in range(2)]
        holder.at(three.url(1)).get(p + "k")
        asked = [
            (f"GET /v1/kv/{p}k", None),
            (f"PUT /v1/kv/{p}k", "after"),
            (f"GET /v1/watch?key={p}k", None),
            ("POST /v1/txn", {"then": [get(p + "k")]}),
            ("POST /v1/leases", {"ttl": 9}),
            ("POST /v1/transactions", {"ops": [get(p + "k")]}),
            ("POST /v1/transactions", {"if": [{"key": p + "k", "equals": "a guess"}]}),
            (f"POST /v1/transactions/{begun[0]}", {"ops": [get(p + "k")]}),
            (f"POST /v1/transactions/{begun[1]}", {"ops": [put(p + "k")], "commit": True}),
        ]
        statuses = sent_while_behind(three, lambda: admin.revoke(holder) or holder, asked)
        assert statuses[:5] == [401] * 5 and set(statuses[5:]) <= {401, 409}
        asked = [
            ("POST /v1/tokens", {"name": "heir", "admin": True}),
            ("DELETE /v1/members/9", None),
            ("GET /v1/transactions", None),
            ("GET /v1/backup", None),
        ]
        assert sent_while_behind(three, lambda: admin.revoke(deputy) or deputy, asked) == [401] * 4
    finally:
        three.links.delay_only({})
    assert admin.get(p + "k").body == b"before"


def test_a_node_without_the_setting_is_no_open_door(three):
    stranger = Http(three.url(1))
    three.admin(1).tokens()
    for reply in stranger.get("k"), stranger.put("k", "v"), Session(stranger, "s").list():
        assert reply.error == UNAUTHENTICATED


def test_a_peers_word_shuts_a_node_that_has_no_tokens_yet():
    with Guarded(2, configured=[]) as cluster:
        stranger = Session(Http(cluster.url(1)), "s")
        assert stranger.put("k", "v").ok
        cluster.kill(2)
        cluster.links.cut_only({(1, 2)})  # Node 1 hears node 2, but there is no majority.
        cluster.settings[2][SETTING] = token_hash(cluster.admin_token)
        cluster.start(2)
        eventually(lambda: stranger.get("k").status == 401)
        assert b"not stored yet" in cluster.admin(1).request("GET", "/v1/status").body
        cluster.heal()
        eventually(lambda: Session(cluster.admin(1), "s").get("k").body == b"v")


def test_a_cut_off_node_goes_by_the_tokens_that_it_has(three, p):
    admin = three.admin(3)
    holder = admin.issue(p).at(three.url(1))
    assert holder.put(p + "k", "v").ok
    three.partition([1], [2, 3])
    try:
        admin.revoke(holder)
        assert holder.get(p + "k", consistency="causal").body == b"v"
        assert holder.get("elsewhere", consistency="causal").error == FORBIDDEN
        assert holder.get(p + "k", timeout=0.1).error == (503, "unavailable")
    finally:
        three.heal()
    eventually(lambda: holder.get(p + "k", consistency="causal").status == 401)


def test_from_open_to_guarded_to_restored(tmp_path):
    """Nothing is lost by turning it on; the seed is sown once; and all stays private."""
    value, once = "a-value-to-keep-out-of-logs", {"Idempotency-Key": "once"}
    (data := tmp_path / "old" / "node1").mkdir(parents=True)
    data.chmod(0o755)
    with Guarded(1, configured=[], data=data.parent, direct=True) as cluster:
        anyone, first = Http(cluster.url(1)), cluster.admin()
        assert "access control is off" in post(anyone, "/v1/tokens", {"name": "n"}).body.decode()
        lease = grant(anyone)
        assert anyone.add("app/n", 1, once).ok

        cluster.kill(1)
        cluster.settings[1][SETTING] = token_hash(first.token)
        cluster.start(1)
        app, gone, second = first.issue("app/"), first.issue("app/"), first.issue(admin=True)
        assert app.add("app/n", 1, once).ok["value"] == 1
        assert post(app, f"/v1/leases/{lease}/renew", b"").status == 200
        assert revoke(app, lease).error == FORBIDDEN
        assert app.put("app/k", value).ok
        assert Session(app, "app/s").put("k", value).ok
        for holder in app, Holder(app.url, app.token + "x"):
            assert holder.put("app/k", value, {"Content-Type": "application/json"}).status >= 400
        first.id = first.tokens()[0]["id"]
        second.revoke(gone)
        second.revoke(first)
        backup = second.request("GET", "/v1/backup").body

        cluster.admin_token = second.token
        for revoked in first, gone:  # One that the setting has named before, and one that is new.
            cluster.kill(1)
            cluster.settings[1][SETTING] = token_hash(revoked.token)
            cluster.start(1)
            assert [each.get("app/k").status for each in (first, gone, app)] == [401, 401, 200]
        cluster.stop(1)  # So that it has written its last lines.
        log = cluster.log(1)

    (tmp_path / "backup").write_bytes(backup)
    with (tmp_path / "backup").open("rb") as saved:
        restore.from_backup(
            saved, restored := tmp_path / "new" / "node1", 1, None, restore.Tokens.KEEP
        )
    with Guarded(1, data=restored.parent, direct=True) as cluster:  # With a new hash.
        holders = [each.at(cluster.url(1)) for each in (first, gone, app, cluster.admin())]
        assert [each.get("app/k").status for each in holders] == [401, 401, 200, 200]
        cluster.stop(1)  # So that it has written its last lines.
        log += cluster.log(1)

    secrets = [each.token for each in (first, second, app, gone)]
    assert "serving" in log
    assert not [text for text in (value, token_hash(first.token), *secrets) if text in log]
    paths = [data, restored, *data.rglob("*"), *restored.rglob("*")]
    assert not [path for path in paths if path.stat().st_mode & 0o077]
    stored = b"".join(path.read_bytes() for path in paths if path.is_file())
    assert value.encode() in stored and not [each for each in secrets if each.encode() in stored]


def test_a_revocation_names_the_members_that_have_not_confirmed_it(three, p):
    admin = three.admin(3)
    seen, missed = admin.issue(p), admin.issue(p)
    line = ["token", "revoke", "--url", admin.url, "--token", admin.token]
    with Client(admin.url, token=admin.token) as db:
        assert db.revoke_token(seen.id).revoked
        eventually(lambda: db.revoke_token(seen.id) == Revocation(False, []))
        assert Session(seen.at(three.url(1)), p).get("k").error == UNAUTHENTICATED

        three.links.cut_only({(1, 2), (2, 1), (1, 3), (3, 1)})
        try:
            result = CliRunner().invoke(main, [*line, missed.id, "--json"])
        finally:
            three.heal()
        reply = json.loads(result.stdout)
        assert (result.exit_code, reply["revoked"], reply["unconfirmed"][0]) == (0, True, 1)
        assert "not confirmed by node 1" in result.stderr
        eventually(lambda: db.revoke_token(missed.id).unconfirmed == [])
        assert Session(missed.at(three.url(1)), p).get("k").error == UNAUTHENTICATED


def test_a_saved_backup_is_private(guarded, tmp_path):
    line = ["backup", str(tmp_path / "b"), "--url", guarded.url(1), "--token"]
    assert CliRunner().invoke(main, [*line, new_token()]).exit_code == 6
    assert CliRunner().invoke(main, [*line, guarded.token]).exit_code == 0
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600]


def test_verify_and_restore_refuse_a_token_that_rot_has_made_an_admin(admin, tmp_path):
    admin.issue(name="lowly")
    manifest, frames = file.read(io.BytesIO(admin.request("GET", "/v1/backup").body))
    parts = [(file.Kind.MANIFEST, msgspec.json.encode(manifest)), *frames, (file.Kind.END, b"")]
    lowly, promoted = (msgspec.msgpack.encode(("lowly", it))[1:] for it in (False, True))
    packer, path = file.Packer(), tmp_path / "b"
    rotten = [packer.frame(kind, data.replace(lowly, promoted)) for kind, data in parts]
    path.write_bytes(file.first_line(1) + b"".join(rotten))
    for line in ["verify"], ["restore", "--keep-tokens", "--data", str(tmp_path / "data")]:
        result = CliRunner().invoke(main, [*line, str(path)])
        assert result.exit_code == 6 and "checksum" in result.output, result.output
