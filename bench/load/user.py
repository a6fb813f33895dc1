"""What every kind of user does: deal out its mix of operations, time each, and report it."""

import logging
import random
import time
from collections.abc import Callable
from typing import ClassVar

from locust import User, task
from locust.env import Environment
from locust.exception import StopUser

from bench.load.checks import Violation
from bench.load.dataset import Dataset
from kvstore import KVError

USER_DONE = "user_done"  # A message to whoever leads the run.

_LOGGED_VIOLATIONS_MAX = 20
_logger = logging.getLogger("load")


class Recorder:
    """Counts violations apart from locust's statistics, which the web page can reset."""

    def __init__(self, environment: Environment) -> None:
        self.violations = 0
        self._logged = 0
        self._fire = environment.events.request.fire

    def run(self, kind: str, name: str, operation: Callable[[], object]) -> bool:
        """Returns whether it succeeded."""
        failure: Exception | None = None
        began = time.perf_counter()
        try:
            operation()
        except KVError as error:
            failure = error
        except Violation as violation:
            failure = violation
            self.violations += 1
            self._logged += 1
            if self._logged <= _LOGGED_VIOLATIONS_MAX:
                _logger.error(
                    "Violation in %s %s: %s: %.500r", name, kind, violation, violation.evidence
                )
        took_ms = (time.perf_counter() - began) * 1000
        self._fire(  # type: ignore[no-untyped-call]
            request_type=kind,
            name=name,
            response_time=took_ms,
            response_length=0,
            exception=failure,
        )
        return failure is None


class CheckingUser(User):
    abstract = True
    mix: ClassVar[dict[str, int]]  # How often each method comes up in one shuffled round.
    recorder: ClassVar[Recorder]
    current: ClassVar[Dataset | None] = None  # Of the run that this process is in.

    def on_start(self) -> None:
        if self.current is None:  # The run ended while users were still being added.
            raise StopUser
        self.data = self.current
        self.db = self.data.db
        self._round: list[str] = []
        self._done = 0

    @task
    def operate(self) -> None:
        limit = self.data.options.operations
        if limit and self._done >= limit:
            time.sleep(0.1)  # Until the others are done too.
            return
        if not self._round:
            self._round = [name for name, share in self.mix.items() for _ in range(share)]
            random.shuffle(self._round)
        operation = self._round.pop()
        try:
            self.recorder.run(operation, type(self).__name__, getattr(self, operation))
        finally:
            self._done += 1
            if self._done == limit:
                self.environment.runner.send_message(USER_DONE)
