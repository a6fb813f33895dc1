"""How the dashboard's files are served. `tests/frontends/dashboard/` tries them in a browser."""

import pytest

LINK = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document"}


def test_the_page_has_a_strict_policy_and_stored_values_keep_the_sandbox(a, p):
    page = a.request("GET", "/")
    assert (page.status, page.headers["Content-Type"]) == (200, "text/html; charset=utf-8")
    (policy,) = page.headers.get_all("Content-Security-Policy")
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(
        policy.split("; ")
    )
    assert a.put(p, page.body, {"Content-Type": "text/html"}).ok
    assert a.get(p).headers.get_all("Content-Security-Policy") == ["sandbox"]


def test_another_site_may_link_to_the_page_and_to_nothing_else(a, p):
    assert a.request("GET", "/", headers=LINK).status == 200
    for path, headers in [
        ("/", LINK | {"Sec-Fetch-Dest": "iframe"}),
        ("/", LINK | {"Host": "elsewhere.example"}),
        ("/v1/status", LINK),
        ("/v1/backup", LINK),
    ]:
        assert a.request("GET", path, headers=headers).error == (403, "forbidden")


@pytest.mark.parametrize("name", ["", "missing.js", "../__init__.py", "..%2F__init__.py", "%00"])
def test_only_the_dashboards_own_files_are_served(a, name):
    assert a.request("GET", f"/dashboard/{name}").error == (404, "no_such_route")
