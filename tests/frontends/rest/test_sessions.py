"""`/v1/sessions`."""

import time

import pytest

from kvstore.api.limits import MIB, SESSION_VERSIONS_MAX, VALUE_BYTES_MAX
from tests.session_wire import Session, context_of
from tests.wire import eventually

INVALID, MISSING = (400, "invalid_request"), (404, "key_not_found")
TOO_LARGE, BEHIND = (413, "too_large"), (503, "behind_token")


@pytest.fixture
def here(a, p):
    return Session(a, p)


@pytest.fixture
def there(b, p):
    return Session(b, p)


def test_a_token_carries_writes_and_deletes_to_another_node(here, there):
    assert here.get("k").error == MISSING
    written = here.put("k", "v", timeout=60)
    assert written.ok in ({"copies": 2}, {"copies": 3})
    read = there.get("k", written.token)
    assert read.body == b"v" and "KV-Conflicts" not in read.headers
    deleted = there.delete("k", read.token, timeout=60)
    assert deleted.ok["copies"] >= 2
    assert here.get("k", deleted.token).error == MISSING
    assert here.delete("k").ok


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (b"", "text/plain"),
        (b'{"a": 1}', "application/json"),
        (b"\xff\0", "application/octet-stream"),
    ],
)
def test_values_are_as_for_other_keys(a, here, there, p, value, kind):
    assert a.put(p, value, {"Content-Type": kind}).ok
    token = here.put("k", value, {"Content-Type": kind}).token
    read, plain = there.get("k", token), a.get(p)
    assert (read.body, read.headers["Content-Type"]) == (value, plain.headers["Content-Type"])
    (version,) = there.versions("k", token)
    del version["key"], version["timestamp"]
    assert version and version.items() <= a.get(p, entry=True).ok.items()


def with_id(read, age_ms=0):
    return context_of(read) | {"KV-Write-Id": f"{int(read.headers['KV-Time']) - age_ms}-abcdefgh"}


def test_copies_of_a_write_are_one_write_on_any_node(here, there):
    headers = with_id(here.get("k"))
    here.put("k", "v", headers | (token := there.put("k", "v", headers).token))
    assert [version["value"] for version in here.versions("k", token)] == ["v"]
    token = here.delete("k", token).token
    assert there.get("k", there.put("k", "v", headers | token).token).error == MISSING
    assert there.get("k", there.put("k", "another", headers).token).body == b"another"


def test_a_write_id_must_be_timely_and_well_formed_and_have_a_context(here):
    read = here.get("k")
    for age_ms, words in (601_000, "behind"), (-700_000, "ahead of"):
        for refused in (
            here.put("k", "v", with_id(read, age_ms)),
            here.delete("k", with_id(read, age_ms)),
        ):
            assert refused.error == (400, "mistimed_write") and words.encode() in refused.body
            assert int(refused.headers["KV-Time"]) >= int(read.headers["KV-Time"])
    assert here.put("k", "v", context_of(read) | {"KV-Write-Id": "abcdefgh"}).error == INVALID
    assert here.clear({"KV-Write-Id": with_id(read)["KV-Write-Id"]}).error == INVALID
    assert here.get("k").error == MISSING
    assert here.put("k", "v", with_id(read, 500_000)).ok


def test_a_bad_value_is_refused(a, here):
    assert here.put("k", "{", {"Content-Type": "application/json"}).error == INVALID
    head = f"PUT {here.path}/k HTTP/1.1\r\nHost: 127.0.0.1\r\n"
    assert a.raw(f"{head}Content-Length: {VALUE_BYTES_MAX + 1}\r\n\r\n".encode()).error == TOO_LARGE
    assert here.get("k").error == MISSING


def test_a_version_goes_after_its_ttl_and_not_at_once(here, there):
    assert here.put("lasting", "v", ttl=600).ok
    sent, token = time.time(), here.put("brief", "v", ttl=0.3).token
    eventually(lambda: there.get("brief", token).status == 404)
    assert time.time() >= sent + 0.2  # Leaves room for the cluster's clock to differ from ours.
    assert there.values(token) == {"lasting": "v"}
    assert there.versions("lasting")[0]["expires"] > sent + 500


def test_a_context_replaces_only_the_versions_that_were_read(here, there):
    first = context_of(here.get("k", here.put("k", "first").token))
    one = here.put("k", "one", first)
    token = there.put("k", "other", first | one.token).token
    read = here.get("k", token)
    assert (read.body, read.headers["KV-Conflicts"]) == (b"other", "1")
    assert [version["value"] for version in here.versions("k")] == ["other", "one"]
    assert here.list().ok["entries"][0]["conflicts"] == 1
    assert len(here.versions("k", there.delete("k", first).token)) == 2
    token = there.put("k", "merged", context_of(read)).token
    assert [version["value"] for version in here.versions("k", token)] == ["merged"]


def test_a_write_with_no_context_replaces_all_versions(here):
    nothing = context_of(here.get("k"))
    assert here.put("k", "1", nothing).ok and here.put("k", "2", nothing).ok
    assert len(here.versions("k")) == 2
    assert here.put("k", "3").ok
    assert [version["value"] for version in here.versions("k")] == ["3"]


@pytest.mark.parametrize(("count", "size"), [(SESSION_VERSIONS_MAX, 1), (4, 4 * MIB)])
def test_versions_cannot_pile_up_without_end(here, count, size):
    nothing = context_of(here.get("k"))
    for _ in range(count):
        assert here.put("k", b"x" * size, nothing, timeout=60).ok
    assert here.put("k", "more", nothing).error == TOO_LARGE
    assert here.put("k", "merged", context_of(here.get("k"))).ok


def test_a_session_is_listed_in_pages_and_deleted_whole_apart_from_its_neighbours(a, here, p):
    neighbour = Session(a, p + "k")
    assert neighbour.put("1", "v").ok and a.put(p, "v").ok
    for key in "k3", "k1", "k/2":
        assert here.put(key, key).ok
    first = here.list(limit=2).ok
    rest = here.list(limit=2, cursor=first["cursor"]).ok
    assert [entry["key"] for entry in first["entries"] + rest["entries"]] == ["k/2", "k1", "k3"]
    assert rest["cursor"] is None
    assert here.clear().ok
    assert here.list().ok == {"entries": [], "cursor": None}
    assert neighbour.values() == {"1": "v"} and a.get(p).body == b"v"


def test_deleting_a_session_with_a_lists_context_spares_later_writes(here):
    assert here.put("listed", "v").ok
    listed = context_of(here.list())
    assert here.put("later", "v").ok and here.clear(listed).ok
    assert here.values() == {"later": "v"}


def test_the_longest_names_work_and_longer_ones_are_refused(a):
    session, key = Session(a, b"\xff" * 4096), b"\xff" * 4096
    assert session.put(key, "v").ok and session.get(key).body == b"v"
    assert len(session.list().ok["entries"]) == 1
    assert session.list(cursor="_" * 8000).ok["entries"] == []
    assert session.clear().ok and session.get(key).error == MISSING
    assert session.put(key + b"k", "v").error == Session(a, "s" * 4097).list().error == TOO_LARGE


def test_one_token_serves_both_keyspaces(a, here, p):
    from_keys = a.put(p, "v").token
    assert here.put("k", "v").ok
    both = here.put("k", "v", from_keys).token["KV-Token"]
    assert both.startswith(from_keys["KV-Token"] + ".")
    assert a.get(p, {"KV-Token": both}).token["KV-Token"].split(".")[2:] == both.split(".")[2:]


def test_a_token_or_context_that_is_never_reached_changes_nothing(here):
    assert here.put("k", "v").ok
    read = here.get("k")
    token = {"KV-Token": read.headers["KV-Token"] + ".abc-1"}
    context = {"KV-Context": read.headers["KV-Context"] + ".abc-1"}
    assert here.get("k", token, timeout=0.01).error == BEHIND
    assert here.list(token, timeout=0.01).error == BEHIND
    for headers in token, context:
        assert here.put("k", "new", headers, timeout=0.01).error == BEHIND
        assert here.delete("k", headers, timeout=0.01).error == BEHIND
    assert here.get("k").body == b"v"


def test_headers_that_sessions_cannot_honour_are_refused(here):
    assert here.put("k", "v").ok
    for headers in [
        {"If-Match": '"1"'},
        {"If-None-Match": "*"},
        {"Idempotency-Key": "once"},
        {"KV-Token": "junk"},
        {"KV-Context": "junk"},
        {"KV-Context": ""},
        context_of(here.get("another")),
    ]:
        assert here.put("k", "new", headers).error == INVALID
        assert here.delete("k", headers).error == here.clear(headers).error == INVALID
    for name in "KV-Token", "KV-Context":
        assert here.put("k", "new", {name: "1.1"}).error[1] == "foreign_token"
    assert here.get("k").body == b"v"


@pytest.mark.parametrize(
    ("method", "rest"),
    [
        ("PUT", ""),
        ("PUT", "/"),
        ("DELETE", "/"),
        *[("PUT", f"/k?ttl={ttl}") for ttl in ("0", "-1", "nan", "1e99", "soon")],
        ("PUT", "/k?lease=1"),
        ("DELETE", "/k?ttl=1"),
        ("GET", "/k?all=maybe"),
        ("GET", "/k?timeout=0"),
        ("GET", "?limit=0"),
        ("GET", "?cursor=a"),
        ("GET", "?cursor=%C3%A9"),
        ("GET", "?cursor=!!!"),
    ],
)
def test_a_malformed_request_is_refused(a, here, method, rest):
    assert here.put("k", "v").ok
    assert a.request(method, here.path + rest).error == INVALID
    assert here.values() == {"k": "v"}


def test_a_session_needs_a_name(a):
    assert a.request("DELETE", "/v1/sessions/").error == INVALID
    assert a.request("PUT", "/v1/sessions//k").error == INVALID
