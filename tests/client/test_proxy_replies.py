"""A proxy's own replies: which error each is, and which are tried again."""

import json
from email.utils import formatdate
from time import time

import pytest

import kvstore
from kvstore import Client, OutcomeUnknown, Overloaded, TooLarge
from kvstore.client.core.effects import Response
from kvstore.client.core.proxy_replies import retry_after_s
from tests.client.harness import lose_reply

HTML = b"<html><h1>No</h1></html>"


def page(status, body=HTML, **headers):
    return lambda _: (status, {name.replace("_", "-"): it for name, it in headers.items()}, body)


def gateway_json(code):
    return json.dumps({"error": {"code": code, "message": "no"}}).encode()


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, kvstore.InvalidRequest),
        (401, kvstore.Unauthenticated),
        (403, kvstore.Forbidden),
        (404, kvstore.NoSuchRoute),
        (413, TooLarge),
        (414, TooLarge),
        (431, TooLarge),
    ],
)
def test_a_refusal_is_named_at_once_but_does_not_settle_an_earlier_copy(proxy, status, error):
    with Client(proxy.url, discover=False) as db:
        for body in HTML, b"", gateway_json("refused"):
            proxy.script = [page(status, body)]
            with pytest.raises(error, match=f"answered {status}"):
                db.put("k", 1)
        proxy.script = [lose_reply, page(status)]
        with pytest.raises(OutcomeUnknown):
            db.put("k", 1)


@pytest.mark.parametrize("discover", [True, False])
def test_a_passing_refusal_is_tried_again_even_as_the_very_first_reply(proxy, discover):
    for count, status in enumerate((408, 425, 429, 500, 502, 503, 504), 1):
        proxy.script = [page(status)]
        with Client(proxy.url, discover=discover) as db:
            assert db.add("n") == count


def test_a_gateways_timeout_leaves_a_doubt_whatever_its_body_says(proxy):
    proxy.then = page(504, gateway_json("unavailable"))
    with Client(proxy.url, discover=False, timeout=0.1) as db, pytest.raises(OutcomeUnknown):
        db.add("n")


@pytest.mark.parametrize("discover", [True, False])
def test_a_rate_limit_that_outlasts_the_call_is_not_tried_again(connect, proxy, discover):
    proxy.then = page(429, Retry_After="3600")
    with pytest.raises(Overloaded):
        connect(proxy.url, discover=discover).add("n")
    assert len(proxy.seen) == 1


def test_retry_after_is_seconds_or_a_date():
    def read(text):
        return retry_after_s(Response(429, b"", None, retry_after=text))

    assert [read(text) for text in ("7", "-1", "soon", None, formatdate(0))] == [7, 0, 0, 0, 0]
    assert 500 < read(formatdate(time() + 600, usegmt=True)) <= 600


def test_another_url_is_tried_when_one_proxy_refuses(connect, proxy, url):
    proxy.then = page(404)
    assert connect([proxy.url, url], discover=False).add("n") == 1
