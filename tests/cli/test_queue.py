"""`kvstore queue`."""

import json


def test_a_job_is_enqueued_retried_extended_and_acknowledged(kv):
    assert "no job" in kv("queue take", "mail", exits=1)
    kv("queue enqueue", "mail", "--type", "json", stdin=b'{"to": "ann"}')
    kv("queue enqueue", "mail", "later", "--delay", "1h")
    first, attempt, value = kv("queue take", "mail").decode().rstrip().split("\t")
    assert (attempt, value) == ("1", '{"to": "ann"}')
    assert kv("queue list") == kv("queue list", "mail") == b"mail\t0\t1\t1\t0\n"
    kv("queue retry", "mail", first, "--delay", "10ms")
    job = json.loads(kv("queue take", "mail", "--wait", "1m", "--json"))
    assert (job["value"], job["attempt"]) == ({"to": "ann"}, 2)
    assert "no longer valid" in kv("queue ack", "mail", first, exits=3)
    kv("queue extend", "mail", job["receipt"], "--visibility", "5m")
    kv("queue ack", "mail", job["receipt"])
    assert json.loads(kv("queue list", "--json"))["taken"] == 0
