"""A few seconds of `make faults`, and proof that its levers and its alarms are connected."""

import json
import math
from contextlib import closing

import pytest

from tests.faults.rounds import Plan, run_round
from tests.faults.stage import Failure, Stage
from tests.wire import Http, eventually


def test_a_short_round_breaks_no_promise(tmp_path):
    log = run_round(Plan(seed=1, nodes=3, seconds=4, limit_s=math.inf), tmp_path / "round")
    # How much gets done in so short a time depends on the machine.
    assert [str(it) for it in log.violations if "too little done" not in it.message] == []
    assert log.faults and log.operations and log.recoveries_s and log.cuts


def test_a_failure_leaves_the_history_the_logs_and_a_timeline(tmp_path):
    plan = Plan(1, 3, seconds=0.1, workloads=("registers",), faults=("pause",), limit_s=0)
    folder = tmp_path / "round"
    assert run_round(plan, folder).violations
    timeline = (folder / "timeline.txt").read_text()
    for text in ("is primary in epoch", "FAULT pause", "HEAL", "FAILURE serving again took"):
        assert text in timeline
    history = (folder / "history.jsonl").read_text().splitlines()
    assert json.loads(history[0])["workload"] == "registers"
    assert "serving http" in (folder / "node3.log").read_text()


def test_a_node_that_joined_can_be_cut_off_its_clock_moved_and_its_exit_seen(tmp_path):
    with closing(Stage(1, tmp_path)) as stage:
        cluster, node = stage.cluster, stage.join(through=1)

        def in_touch():
            return [it["id"] for it in cluster.status(node)["members"] if it["reachable"]]

        def offset_s():
            return Http(cluster.url(node)).request("GET", "/v1/time").ok["offset"]

        eventually(lambda: in_touch() == [1, 2] and cluster.status(node)["role"] != "joining")
        stage.set_clock(node, 3600)
        eventually(lambda: offset_s() < -3000)
        cluster.partition(node)
        eventually(lambda: in_touch() == [2])
        cluster.kill(node)
        with pytest.raises(Failure, match="node 2 exited by itself"):
            stage.check_alive()
