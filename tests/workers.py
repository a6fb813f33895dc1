"""Shares the test files among xdist's workers, when there are more than two.

Tests of real processes wait for much of their time, and the simulator's tests never do. So the
first worker runs only the simulator's, at a low priority. It uses the cores while the others wait,
and gives way to real nodes, whose timeouts are in real time.
"""

import os

import pytest

_BACKGROUND_WORKER = "gw0"
_NICENESS = 5


def _has_background_worker(workers):
    return workers > 2


def _is_simulated(file):
    return file.startswith("tests/simulation/")


def pytest_collection_finish(session):
    worker = getattr(session.config, "workerinput", None)
    if not worker or not _has_background_worker(worker["workercount"]):
        return
    if worker["workerid"] == _BACKGROUND_WORKER:
        os.nice(_NICENESS)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from xdist.scheduler import LoadFileScheduling  # `make python` runs without xdist.

    class Scheduling(LoadFileScheduling):
        def _assign_work_unit(self, node):
            files = sorted(self.workqueue)
            if node.gateway.id != _BACKGROUND_WORKER:
                files.sort(key=_is_simulated)  # The simulator's files come last.
            elif not (files := list(filter(_is_simulated, files))):
                node.shutdown()  # It first finishes the tests that it has been given.
                return
            self.workqueue.move_to_end(files[0], last=False)
            super()._assign_work_unit(node)

    if config.option.dist == "loadfile" and _has_background_worker(len(config.option.tx)):
        return Scheduling(config, log)
    return None
