"""The same requests go to a new etcd and a new kvstore, and must get the same replies and events.

Each run is made over both codecs. ETCD_SEEDS and ETCD_REQUESTS make the run longer.
"""

import os
from collections import Counter
from contextlib import ExitStack
from itertools import groupby

import pytest

from bench.compare.setups import Setup
from bench.compare.systems import etcd
from bench.compare.systems.base import settle
from tests.frontends.etcd.grpc_wire import Grpc
from tests.frontends.etcd.programs import needs_etcd_3_5
from tests.frontends.etcd.random_requests import KEYS, LEASES, UNKNOWN_LEASE, Requests
from tests.frontends.etcd.wire import V3, b64, form

pytestmark = needs_etcd_3_5("etcd", "--version")

SEEDS = int(os.environ.get("ETCD_SEEDS", 1))
REQUESTS = int(os.environ.get("ETCD_REQUESTS", 300))
ROUND = 50  # Requests to each set of watches.


def without_ids(status, reply):
    body = reply.get("result", reply)
    if status != 200:
        # Bad JSON gets free text.
        worded = reply["code"] != 3 or reply["message"].startswith("etcdserver: ")
        return status, reply["code"], worded and reply["message"]
    for name in ("cluster_id", "member_id", "raft_term"):
        assert int(body["header"].pop(name))
    if "grantedTTL" in body:
        assert 0 <= int(body["grantedTTL"]) - int(body.pop("TTL")) < 600
    body.get("keys", []).sort()
    body.get("leases", []).sort(key=str)
    return status, reply


class Pair:
    def __init__(self, theirs, ours):
        self.sides = theirs, ours
        self.seen = Counter()
        self.revoked_at = set()

    def call(self, path, body):
        theirs, ours = (without_ids(*side.call(path, body)) for side in self.sides)
        assert ours == theirs, (path, body)
        self.seen[theirs[0]] += 1
        return theirs[1] if theirs[0] == 200 else None

    def events(self, stream, last):
        """By revision, up to `last`. Revisions may be packed into messages differently."""
        found = []
        while not found or found[-1][0] < last:
            events = stream.result()["events"]
            for revision, group in groupby(events, lambda event: int(event["kv"]["mod_revision"])):
                group = sorted(group, key=str) if revision in self.revoked_at else list(group)
                found.append((revision, group))
        return found


def run_round(pair, requests):
    creates = [requests.watch() for _ in range(3)]
    with ExitStack() as stack:
        streams = [[stack.enter_context(side.watch(c)) for side in pair.sides] for c in creates]
        for theirs, ours in streams:
            assert without_ids(200, ours.message()) == without_ids(200, theirs.message())
        compactions = []
        for _ in range(ROUND):
            path, body = requests.next()
            if path == "kv/compaction":  # It would race with etcd's own watchers.
                compactions.append(body)
            elif (reply := pair.call(path, body)) and path.startswith(("kv/", "lease/revoke")):
                revision = int(reply["header"]["revision"])
                if path == "lease/revoke" and revision > requests.revision:
                    pair.revoked_at.add(revision)
                requests.revision = revision
        take_a_lock(pair, requests)
        win_an_election(pair, requests)
        # Each watch gets a last event, whichever key and kind it wants.
        puts = [{"request_put": form(key=key)} for key in KEYS]
        put_at = int(pair.call("kv/txn", {"success": puts})["header"]["revision"])
        pair.call("kv/deleterange", form(key=b"\0", range_end=b"\0"))
        requests.revision = put_at + 1
        for create, (theirs, ours) in zip(creates, streams, strict=True):
            last = put_at if create.get("filters") == [1] else put_at + 1
            expected = pair.events(theirs, last)
            assert pair.events(ours, last) == expected, create
            pair.seen["events"] += len(expected)
    for body in compactions:
        if pair.call("kv/compaction", body):
            requests.compacted = requests.revision


def take_a_lock(pair, requests):
    lease = requests.random.choice([*LEASES, UNKNOWN_LEASE])
    if locked := pair.call("lock/lock", form(name="a/lock", lease=lease)):
        pair.call("lock/lock", form(name="a/lock", lease=lease))
        pair.call("kv/range", {"key": locked["key"]})
        pair.call("lock/unlock", {"key": locked["key"]})
    pair.call("lock/unlock", {"key": b64("a/lock/7")})


def win_an_election(pair, requests):
    name, lease = form(name="a/vote"), requests.random.choice([*LEASES, UNKNOWN_LEASE])
    if won := pair.call("election/campaign", name | form(lease=lease, value="first")):
        pair.call("election/campaign", name | form(lease=lease, value="again"))
        leader = {"leader": won["leader"]}
        for path in "proclaim", "leader", "resign", "proclaim", "resign":
            pair.call(f"election/{path}", name | leader | form(value=path))
    for path in "leader", "proclaim", "resign":
        pair.call(f"election/{path}", name)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("client", [V3, Grpc])
def test_replies_and_events_are_the_same(launch, client, seed):
    setup = Setup(nodes=1, flags={"etcd": ["--heartbeat-interval=20", "--election-timeout=200"]})
    with etcd.launch(setup) as theirs, ExitStack() as stack:
        ours = launch(1, direct=True)
        settle(theirs)
        sides = [stack.enter_context(client(url)) for url in (theirs.nodes.url(1), ours.url(1))]
        pair, requests = Pair(*sides), Requests(seed, malformed=client is V3)
        pair.call("kv/range", form(key="a"))
        pair.call("auth/authenticate", {})
        for _ in range(REQUESTS // ROUND):
            run_round(pair, requests)
        pair.call("kv/compaction", {"revision": requests.revision})
        for refused in form(key="a", start_revision=-1), form(key="b", range_end="a"):
            with sides[0].watch(refused) as expected, sides[1].watch(refused) as stream:
                assert without_ids(200, stream.message()) == without_ids(200, expected.message())
        for side in pair.sides:
            with side.watch(form(key="a", start_revision=requests.revision - 1)) as stream:
                assert stream.result()["created"]
                canceled = stream.result()
            assert canceled["canceled"] and canceled["compact_revision"] == str(requests.revision)
    assert pair.seen[200] > REQUESTS / 2 and all(pair.seen[each] for each in (400, 404, "events"))
