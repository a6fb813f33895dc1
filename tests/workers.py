"""Shares the test files among xdist's workers, when there are more than two.

Tests of real processes wait for much of their time, and the others never do. So the first
worker runs only tests of the simulator and the state, at a low priority. It uses the cores while
the others wait, and gives way to real nodes, whose timeouts are in real time.
"""

import os

import pytest

_BACKGROUND_WORKER = "gw0"
_NICENESS = 5


def _has_background_worker(config):
    return config.option.dist == "loadfile" and len(config.option.tx) > 2


def _never_waits(file):
    return file.startswith(("tests/simulation/", "tests/state/", "tests/bench/lab/"))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    if _has_background_worker(node.config) and node.gateway.id == _BACKGROUND_WORKER:
        node.workerinput["niceness"] = _NICENESS


def pytest_collection_finish(session):
    if niceness := getattr(session.config, "workerinput", {}).get("niceness"):
        os.nice(niceness)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from xdist.scheduler import LoadFileScheduling  # `make python` runs without xdist.

    class Scheduling(LoadFileScheduling):
        def _assign_work_unit(self, node):
            files = sorted(self.workqueue)
            if node.gateway.id != _BACKGROUND_WORKER:
                files.sort(key=_never_waits)  # Those come last.
            elif not (files := list(filter(_never_waits, files))):
                node.shutdown()  # It first finishes the tests that it has been given.
                return
            self.workqueue.move_to_end(files[0], last=False)
            super()._assign_work_unit(node)

    return Scheduling(config, log) if _has_background_worker(config) else None
