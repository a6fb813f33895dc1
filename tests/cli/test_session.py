"""`kvstore session`."""

import json


def test_values_are_put_listed_and_deleted(kv):
    assert kv("session put", "s", "cart", "--type", "json", "--ttl", "1h", stdin="[1]") == b"1\n"
    kv("session put", "s", "name", "Ann")
    assert kv("session get", "s", "name") == b"Ann"
    assert kv("session list", "s") == b"cart\t[1]\nname\tAnn\n"
    cart = json.loads(kv("session get", "s", "cart", "--json"))
    assert (cart["value"], cart["conflicts"], "expires" in cart) == ([1], 0, True)
    kv("session delete", "s", "cart")
    kv("session get", "s", "cart", exits=1)
    kv("session delete", "s", exits=2)
    kv("session delete", "s", "", exits=2)
    assert json.loads(kv("session list", "s", "--json"))["key"] == "name"
    kv("session delete", "s", "--all")
    assert kv("session list", "s") == b""


def test_concurrent_versions_are_shown_and_a_put_replaces_them(kv, db):
    (slow := db.session("split")).get("k")
    kv("session put", "split", "k", "a")
    slow.put("k", "b")
    lines = kv("session get", "split", "k", "--versions").splitlines()
    assert sorted(line.split(b"\t")[1] for line in lines) == [b"a", b"b"]
    kv("session put", "split", "k", "c")
    assert [version.value for version in slow.versions("k")] == ["c"]


def test_a_put_discards_nothing_that_the_get_before_it_did_not_show(kv, db, tmp_path):
    def run(command, *arguments, **options):
        keeping = "--session-token-file", str(tmp_path / "token")
        return kv(f"session {command}", "edited", "k", *arguments, *keeping, **options)

    other = db.session("edited")
    other.put("k", "a")
    assert run("get") == b"a"
    other.put("k", "b")
    run("put", "a2")
    assert run("get") == b"a2"
    run("put", "a3", exits=6)
    assert [version.value for version in other.versions("k")] == ["a2", "b"]
    run("get", "--latest-wins")
    run("put", "a3")
    assert [version.value for version in other.versions("k")] == ["a3"]


def test_a_token_is_carried_in_a_file(kv, tmp_path):
    keeping = ["--session-token-file", str(file := tmp_path / "token")]
    kv("session put", "kept", "k", "v", *keeping)
    assert kv("session get", "kept", "k", *keeping) == b"v"
    file.write_text(file.read_text() + "000")
    kv("session get", "kept", "k", "--timeout", "100ms", *keeping, exits=4)
    kv("session put", "kept", "k", "w", "--session-token-file", f"{tmp_path}/no/such", exits=2)
    assert kv("session get", "kept", "k") == b"v"
