"""Background work for `Client`: a thread that can be cancelled, even while it waits on a socket."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kvstore.api.errors import Unavailable


class Cancelled(BaseException):
    pass


class ThreadJob:
    """Runs `work` on a new thread. The job is in the set `running` until it is done.

    One that `is_clean_up` keeps the process from exiting, and `stop` waits for it.
    """

    def __init__(
        self,
        work: Callable[["ThreadJob"], Any],
        running: set["ThreadJob"],
        is_clean_up: bool = False,
    ) -> None:
        self._is_clean_up = is_clean_up
        self._running = running
        self._pid = os.getpid()
        self._cancelled = threading.Event()
        self._lock = threading.Lock()  # So that a socket is never interrupted once it is reused.
        self._interrupt: Callable[[], None] | None = None
        self._result: Any = None
        self._error: Exception | None = None
        self._finished = threading.Event()
        self._thread = threading.Thread(
            target=self._run, args=(work,), name="kvstore", daemon=not is_clean_up
        )
        running.add(self)
        self._thread.start()

    def done(self) -> bool:
        return self._finished.is_set()

    def result(self) -> Any:
        if self._error:
            raise self._error
        return self._result

    def wait(self, seconds: float) -> bool:
        return self._finished.wait(seconds)

    def stop(self) -> None:
        if not self._is_clean_up:
            self.cancel()
        elif self._thread.is_alive():  # After a fork it is not.
            self._thread.join()

    def cancel(self) -> None:
        if self._pid == os.getpid():  # After a fork, the thread and its socket are the parent's.
            with self._lock:
                self._cancelled.set()
                if self._interrupt:
                    self._interrupt()

    def sleep(self, seconds: float) -> None:
        if self._cancelled.wait(seconds):
            raise Cancelled

    @contextmanager
    def interruptible(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """Around a blocking call that `interrupt` ends."""
        outer = self._interrupt  # A watchdog's probe is made in the middle of another request.
        try:
            with self._lock:
                self._interrupt = interrupt
            self.sleep(0)  # Raises if the job was cancelled.
            yield
        finally:
            with self._lock:
                self._interrupt = outer
            self.sleep(0)

    def _run(self, work: Callable[["ThreadJob"], Any]) -> None:
        try:
            self._result = work(self)
        except Cancelled:
            self._error = Unavailable("the client was closed")
        except Exception as error:
            self._error = error
        finally:
            self._running.discard(self)
            self._finished.set()
