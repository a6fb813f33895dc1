"""Listing, paging and deleting ranges."""

import pytest

from tests.wire import put

INVALID = 400, "invalid_request"


def fill(node, p, names):
    return node.run(*[put(p + name, name) for name in names]).ok["revision"]


def names(entries):
    return "".join(entry["value"] for entry in entries)


def test_keys_sort_by_bytes_and_a_ranges_end_is_exclusive(a, b, p):
    revision = fill(a, p, "béaZc")
    page = b.list(prefix=p).ok
    assert (names(page["entries"]), page["revision"], page["cursor"]) == ("Zabcé", revision, None)
    assert names(b.entries(start=p + "a", end=p + "c")) == "ab"
    assert names(b.entries(start=p + "a", end=p + "c", reverse=True)) == "ba"
    assert b.entries(start=p + "a", end=p + "a") == []
    assert b.entries(end="") == []


def test_a_search_finds_part_of_a_name_in_any_case_a_page_at_a_time(a, b, p):
    def found(search, **options):
        page = b.request("GET", "/v1/names", prefix=p, search=search, **options).ok
        names = [each.get("key", "(bytes)").removeprefix(p) for each in page["keys"]]
        return names, page["examined"], page["cursor"]

    fill(a, p, ["a", "b-Été", "c", "d-été", "e-été", "null"])
    assert a.request("DELETE", f"/v1/kv/{p}e-%C3%A9t%C3%A9").ok
    assert a.request("PUT", f"/v1/kv/{p}z%FF").ok
    *first, cursor = found("ÉTÉ", limit=1)
    assert first == [["b-Été"], 3]
    assert found("ÉTÉ", cursor=cursor) == (["d-été"], 3, None)
    assert found("null") == (["null"], 6, None)
    assert found(b"\xff") == (["(bytes)"], 6, None)
    assert found(f"a\n{p}b") == ([], 6, None)  # No match spans two names.
    assert b.request("GET", "/v1/names", prefix="a", cursor=cursor).error == INVALID


def test_a_plus_in_a_query_is_a_space(a, p):
    fill(a, p, " +")
    assert names(a.request("GET", f"/v1/kv?prefix={p}+").ok["entries"]) == " "
    assert names(a.request("GET", f"/v1/kv?prefix={p}%2B").ok["entries"]) == "+"


def test_keys_only_and_count_only_leave_the_values_out(a, b, p):
    revision = fill(a, p, "abc")
    listed = b.entries(prefix=p, keys_only=True)
    assert [entry["key"] for entry in listed] == [p + "a", p + "b", p + "c"]
    assert not any("value" in entry for entry in listed)
    assert b.list(prefix=p, count_only=True, limit=1).ok == {"revision": revision, "count": 3}
    assert b.list(prefix=p, count_only=True, revision=revision - 1).ok["count"] == 0


@pytest.mark.parametrize("reverse", [False, True])
def test_pages_show_one_snapshot_whatever_is_written_between_them(a, b, c, p, reverse):
    revision = fill(a, p, "abcdef")
    pages = [a.list(prefix=p, limit=2, reverse=reverse).ok]
    for node in (b, c):
        assert a.request("DELETE", "/v1/kv", prefix=p).ok
        assert a.run(put(p + "c", "new"), put(p + "cc", "new")).ok
        pages.append(node.list(prefix=p, limit=2, cursor=pages[-1]["cursor"]).ok)
    expected = ["fe", "dc", "ba"] if reverse else ["ab", "cd", "ef"]
    assert [names(page["entries"]) for page in pages] == expected
    assert {page["revision"] for page in pages} == {revision}
    assert pages[-1]["cursor"] is None


def test_a_page_holds_1000_entries_unless_told(a, b, p):
    fill(a, p, [f"{n:04d}" for n in range(1001)])
    assert [len(page["entries"]) for page in b.pages(prefix=p)] == [1000, 1]
    assert [len(page["entries"]) for page in b.pages(prefix=p, limit=10**30)] == [1001]


def test_pages_are_capped_in_bytes(a, b, p):
    for name in "abc":
        assert a.put(p + name, name * (2 << 20)).ok
    assert [len(page["entries"]) for page in b.pages(prefix=p)] == [2, 1]


@pytest.mark.parametrize("reverse", [False, True])
def test_the_longest_keys_can_be_paged_through(a, b, p, reverse):
    stem = p.encode().ljust(4095, b"\xff")
    for name, last in zip("abc", b"\xfd\xfe\xff", strict=True):
        assert a.put(stem + bytes([last]), name).ok
    for keys in ({"prefix": stem}, {"start": stem, "end": stem + b"\xff\0"}):
        assert names(b.entries(**keys, limit=1, reverse=reverse)) == ("cba" if reverse else "abc")


def test_a_cursor_fits_only_the_list_it_came_from(a, p):
    revision = fill(a, p, "abc")
    cursor = a.list(prefix=p, limit=1).ok["cursor"]
    assert a.list(prefix="other", cursor=cursor).error == INVALID
    assert a.list(prefix=p, cursor=cursor, reverse=True).error == INVALID
    assert a.list(prefix=p, cursor=cursor, revision=revision - 1).error == INVALID
    for junk in ("", "x", "é", b"\xff", cursor[:-3], "kZGR" * 1500):
        assert a.list(prefix=p, cursor=junk).error == INVALID


@pytest.mark.parametrize(
    "query",
    [
        *["limit=0", "limit=-1", "limit=x", "limit=", "reverse=maybe", "revision=-1"],
        *["revision=99999999999", "revision=" + "9" * 30, "prefix=a&start=a", "start=b&end=a"],
        *["prefix=a&prefix=b", "key=a", "prefx=a", "%FF=1", "consistency=eventual", "op=list"],
        *["revision=null", "cursor=null", "prefix_base64=null"],
    ],
)
def test_a_list_that_makes_no_sense_is_refused(a, query):
    assert a.request("GET", f"/v1/kv?{query}").error == INVALID


def test_a_range_is_deleted_at_one_revision(a, b, p):
    revision = fill(a, p, "abcde")
    deleted = b.request("DELETE", "/v1/kv", start=p + "b", end=p + "d")
    assert deleted.ok == {"revision": revision + 1, "deleted": 2}
    assert names(a.entries(prefix=p)) == "ade"
    assert b.request("DELETE", "/v1/kv", prefix=p).ok == {"revision": revision + 2, "deleted": 3}
    assert names(a.entries(prefix=p, revision=revision)) == "abcde"


@pytest.mark.parametrize(
    "keys", [{}, {"prefix": ""}, {"start": "t"}, {"end": "u"}, {"start": "", "end": "u"}]
)
def test_an_unbounded_delete_needs_all(a, b, p, keys):
    fill(a, p, "a")
    assert a.request("DELETE", "/v1/kv", **keys).error == INVALID
    assert a.run({"op": "delete", **keys}).error == INVALID
    assert b.get(p + "a").status == 200
    assert a.request("DELETE", "/v1/kv", **keys, all=True).ok["deleted"] >= 1
    assert b.get(p + "a").status == 404


def test_a_delimiter_lists_one_level_in_pages_of_one_snapshot(a, b, p):
    fill(a, p, ["a", "b/1", "b/2/x", "c", *(f"d/{n:02}" for n in range(20))])
    first = b.list(prefix=p, delimiter="/", limit=2).ok
    assert [(it["value"], it["bytes"]) for it in first["entries"]] == [("a", len(p) + 2)]
    assert first["folders"] == [{"prefix": p + "b/", "count": 2, "bytes": 2 * len(p) + 16}]
    assert first["total"] == {"prefix": p, "count": 24, "bytes": 24 * len(p) + 180}
    fill(a, p, ["d/later", "e/later"])
    second = a.list(cursor=first["cursor"]).ok
    assert second == a.list(prefix=p, delimiter="/", cursor=first["cursor"]).ok
    assert (names(second["entries"]), second["cursor"], "total" in second) == ("c", None, False)
    assert second["folders"] == [{"prefix": p + "d/", "count": 20, "bytes": 20 * (len(p) + 8)}]
    for wrong in {"delimiter": ":"}, {"prefix": ""}:
        assert a.list(cursor=first["cursor"], **wrong).error == INVALID
    for wrong in {"delimiter": ""}, {"start": "a"}, {"count_only": True}:
        assert a.list(**{"delimiter": "/"} | wrong).error == INVALID
