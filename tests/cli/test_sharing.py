"""`du`, `list --delimiter`, `top` and `quota`."""

import json

from tests.cli.terminal import on_terminal


def test_du_and_list_show_one_level(kv, db, node):
    for key, size in ("a/x", 1), ("a/y/z", 2), ("b", 5000), ("c/x", 100):
        db.put(key, "v" * size)
    assert kv("du") == b"5001\t1\tb\n103\t1\tc/\n11\t2\ta/\n"
    assert kv("du", "--prefix", "a/", "--limit", "1") == b"7\t1\ta/y/\n"
    rows = [json.loads(line) for line in kv("du", "a/", "--json").splitlines()]
    assert rows == [
        {"prefix": "a/y/", "count": 1, "bytes": 7},
        {"key": "a/x", "count": 1, "bytes": 4},
    ]
    code, shown = on_terminal(node.url(1), "du", "--limit", "1")
    assert code == 0
    assert " ".join(shown.split()).endswith(
        "5.0 kB 1 b 114 bytes 3 (smaller ones) 5.1 kB 4 (total)"
    )
    assert kv("list", "a/", "--delimiter", "/") == b"a/x\tv\na/y/\t\n"
    assert kv("list", "--delimiter", "/", "--keys-only", "--reverse") == b"c/\nb\na/\n"
    last = kv("list", "--delimiter", "/", "--json").splitlines()[-1]
    assert json.loads(last) == {"prefix": "c/", "count": 1, "bytes": 103}
    assert "--delimiter" in kv("list", "--delimiter", "/", "--count", exits=2)


def test_du_finds_the_large_folder_among_very_many(kv, db):
    db.batch({"op": "put", "key": f"{n:04}/k", "value": "v"} for n in range(2500))
    db.put("2222/large", "v" * 1000)
    assert kv("du") == b"1017\t2\t2222/\n"
    assert len(kv("du", "--all").splitlines()) == 2500


def test_top_shows_a_key_with_conflicts(kv, db, node):
    db.put("contended", 1)
    for _ in range(30):
        db.txn(
            if_=[{"key": "contended", "exists": False}],
            then=[{"op": "delete", "key": "k"}],
            else_=[],
        )
    assert b"conflicts\tcontended\t30\n" in kv("top")
    code, shown = on_terminal(node.url(1), "top", "--since", "1m")
    assert code == 0 and "contended 30" in " ".join(shown.partition("with conflicts")[2].split())
    assert "1 to 60" in kv("top", "--since", "1h", exits=2)


def test_a_quota_is_set_enforced_listed_and_removed(kv, db):
    db.put("team/a", "v" * 94)
    assert kv("quota set", "team/", "1kB") == kv("quota list") == b"team/\t100\t1000\n"
    assert "quota of 1,000 bytes" in kv("put", "team/b", "v" * 900, exits=6)
    kv("quota remove", "team/")
    assert "no quota on 'team/'" in kv("quota remove", "team/", exits=2)
