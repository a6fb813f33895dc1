"""Begin and end runs across locust's processes, and decide the exit code.

Left alone, a master announces the end while its workers still write, and gives their last reports
half a second. So the leader has each worker stop and hand in, and only then audits and cleans up.
A run that was not checked to its end never exits with 0.
"""

import atexit
import logging
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock, Thread
from typing import Any
from uuid import uuid4

from locust.exception import StopTest
from locust.runners import MasterRunner, WorkerRunner

from bench.load.dataset import Dataset
from bench.load.settings import check_flags
from bench.load.user import USER_DONE, CheckingUser, Recorder
from kvstore import KVError
from kvstore.testing import ClusterError, LocalCluster

EXIT_INCOMPLETE, EXIT_VIOLATION = 2, 3

_BEGAN, _HAND_IN, _HANDED_IN = "began", "hand_in", "handed_in"
_GRACE_S = 45  # For users to finish their operations, each of which has a shorter timeout.

_logger = logging.getLogger("load")


def attach(environment: Any, **_: object) -> None:
    CheckingUser.recorder = Recorder(environment)
    if isinstance(environment.runner, WorkerRunner):
        Worker(environment)
    else:
        Leader(environment)


@contextmanager
def _patience(environment: Any) -> Iterator[None]:
    """Only for a while, because a worker also sleeps for its `stop_timeout` between runs."""
    given, environment.stop_timeout = environment.stop_timeout, _GRACE_S
    try:
        yield
    finally:
        environment.stop_timeout = given


def _stop_users(environment: Any) -> None:
    """Let each finish its operation, so that nothing is written after the clean-up."""
    data, CheckingUser.current = CheckingUser.current, None
    with _patience(environment):
        environment.runner.stop_users(environment.runner.user_classes_count)
    if data:
        data.close()


class Worker:
    def __init__(self, environment: Any) -> None:
        self._environment = environment
        self._runner = environment.runner
        self._stopping = RLock()
        self._runner.register_message(_HAND_IN, self._hand_in, concurrent=True)
        environment.events.test_start.add_listener(self._begin)
        environment.events.report_to_master.add_listener(self._add_violations)
        environment.events.quitting.add_listener(self._hand_in)  # Runs before locust's goodbye.

    def _begin(self, **_: object) -> None:
        CheckingUser.current = Dataset(self._environment.host, self._environment.parsed_options)
        self._runner.send_message(_BEGAN)

    def _add_violations(self, data: dict[str, Any], **_: object) -> None:
        data["violations"], CheckingUser.recorder.violations = CheckingUser.recorder.violations, 0

    def _hand_in(self, **_: object) -> None:
        with self._stopping:
            _stop_users(self._environment)
            report: dict[str, Any] = {}
            self._environment.events.report_to_master.fire(
                client_id=self._runner.client_id, data=report
            )
            self._runner.send_message("stats", report)
            self._runner.send_message(_HANDED_IN)


class Leader:
    """The master, or the only process. The web page can lead it through many runs."""

    def __init__(self, environment: Any) -> None:
        self._environment = environment
        self._runner = runner = environment.runner
        self._options: Namespace = environment.parsed_options
        self._recorder = CheckingUser.recorder
        self._changing = RLock()  # A signal, the timer and a worker can all end a run at once.
        self._data: Dataset | None = None
        self._owing: set[str] = set()  # Workers that have yet to hand in.
        self._users_done = 0
        self._user_counts: dict[str, int] = {}
        self._incomplete = False

        runner.register_message(_BEGAN, lambda msg, **_: self._owing.add(msg.node_id))
        runner.register_message(_HANDED_IN, lambda msg, **_: self._owing.discard(msg.node_id))
        runner.register_message(USER_DONE, self._count_user)
        environment.events.worker_report.add_listener(self._count_violations)
        environment.events.test_start.add_listener(self._begin)
        environment.events.test_stopping.add_listener(self._end)
        environment.events.test_stop.add_listener(self._restore_user_counts)
        environment.events.quitting.add_listener(self._judge)
        try:
            check_flags(self._options)
            if not environment.host:
                cluster = LocalCluster(self._options.nodes, direct=True)
                atexit.register(cluster.close)
                environment.host = ",".join(cluster.urls)
            if self._options.headless:  # Now, or loading would use up the --run-time.
                self._begin()
        except (ValueError, ClusterError) as error:
            self._give_up(f"Cannot start: {error}")
        except StopTest:
            pass
        if self._incomplete:
            self._dismiss_workers()
            sys.exit(EXIT_INCOMPLETE)

    def _dismiss_workers(self) -> None:
        """A forked one that has yet to connect would go on trying for five minutes."""
        deadline = time.monotonic() + _GRACE_S
        while self._options.processes and time.monotonic() < deadline:
            if self._runner.worker_count >= self._options.processes:
                break
            time.sleep(0.02)
        self._runner.quit()

    def _begin(self, **_: object) -> None:
        with self._changing:
            if self._data:
                return
            self._users_done = 0
            self._options.run_prefix = f"{self._options.prefix}{uuid4().hex[:12]}/"
            try:
                check_flags(self._options)
                self._data = CheckingUser.current = self._load()
            except (ValueError, KVError) as error:
                self._give_up(f"Cannot start: {error}")
                raise StopTest from None

    def _load(self) -> Dataset:
        data = Dataset(self._environment.host or "", self._options)
        data.db.count(data.prefix)  # If this fails, there is nothing to clean up.
        _logger.info("Loading keys under %s", data.prefix)
        try:
            data.load()
        except BaseException:
            self._clean_up(data)
            raise
        return data

    def _end(self, **_: object) -> None:
        with self._changing:
            if not (data := self._data):
                return
            if isinstance(self._runner, MasterRunner):
                self._user_counts = self._runner.reported_user_classes_count
                self._collect()
            else:
                self._user_counts = self._runner.user_classes_count
                _stop_users(self._environment)
            if not self._runner.stats.total.num_requests:
                self._give_up("No operation ran")
            if self._recorder.run("audit", "Final", data.audit_at_end):
                _logger.info("The accounts add up")
            else:
                self._give_up("The final audit did not pass")
            self._clean_up(data)
            self._data = None

    def _collect(self) -> None:
        def alive() -> set[str]:
            clients = self._runner.clients
            return set(clients) - {worker.id for worker in clients.missing}

        self._owing |= alive()
        self._runner.send_message(_HAND_IN)
        deadline = time.monotonic() + 2 * _GRACE_S
        while self._owing & alive() and time.monotonic() < deadline:
            time.sleep(0.02)
        if self._owing:
            self._give_up(f"No last report came from {', '.join(sorted(self._owing))}")
            self._owing.clear()

    def _restore_user_counts(self, **_: object) -> None:
        """For the report's ratios. Locust counted the users after we had stopped them."""
        self._runner.final_user_classes_count = self._user_counts

    def _clean_up(self, data: Dataset) -> None:
        try:
            data.delete()
        except KVError as error:
            self._give_up(f"Keys may be left under {data.prefix}: {error}")
        data.close()

    def _count_user(self, **_: object) -> None:
        self._users_done += 1
        if self._users_done == self._runner.target_user_count:
            end = self._runner.quit if self._options.headless else self._runner.stop
            Thread(target=end, daemon=True).start()  # It waits for messages, so this one returns.

    def _count_violations(self, data: dict[str, Any], **_: object) -> None:
        self._recorder.violations += data["violations"]

    def _give_up(self, why: str) -> None:
        _logger.error("%s", why)
        self._incomplete = True

    def _judge(self, **_: object) -> None:
        self._end()
        if violations := self._recorder.violations:
            _logger.error("Violations: %d", violations)
            self._environment.process_exit_code = EXIT_VIOLATION
        elif self._incomplete:
            self._environment.process_exit_code = EXIT_INCOMPLETE
