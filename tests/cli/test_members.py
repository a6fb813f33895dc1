"""`kvstore member`."""

import json
import socket


def test_members_come_and_go_but_the_last_voter_stays(launch, kv, monkeypatch):
    url = (cluster := launch(1, direct=True)).url(1)

    def member(command, *arguments, exits=0):
        return kv(f"member {command}", *arguments, "--timeout", "1m", url=url, exits=exits)

    def listed():
        return [line.split("\t") for line in member("list").decode().splitlines()]

    with socket.socket() as second, socket.socket() as third:
        for unstarted in (second, third):
            unstarted.bind(("127.0.0.1", 0))
        two, three = ("{}:{}".format(*it.getsockname()) for it in (second, third))
        name = cluster.status(1)["cluster"]
        assert f"restart it with --cluster {name}" in member("add", "2", two, exits=2)
        cluster.stop(1)
        monkeypatch.setenv("KVSTORE_CLUSTER", name)
        cluster.start(1)
        assert f"--id 2 --peer-listen {two} --join".encode() in member("add", "2", two)
        assert len(json.loads(member("add", "3", three, "--read-only", "--json"))["members"]) == 3
        first, *others = listed()
        assert first[:3] == ["1", "voter", "up"] and first[4] == url
        assert others == [
            ["2", "joining", "unreachable", two, "-"],
            ["3", "read-only", "unreachable", three, "-"],
        ]
        assert "another member" in member("add", "4", two, exits=2)
        assert "majority" in member("remove", "1", exits=6)
        assert member("remove", "2") == b"Removed node 2. The members are 1, 3.\n"
        assert member("remove", "2").startswith(b"Node 2 was not a member.")
        assert [json.loads(line)["id"] for line in member("list", "--json").splitlines()] == [1, 3]
        member("remove", "3")
