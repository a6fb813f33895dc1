"""Run clients side by side, each on a thread, each starting a step when its last one ends."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from threading import Event
from time import monotonic

from bench.compare.drivers.latency import Latency


@dataclass(frozen=True)
class Totals:
    steps: int
    seconds: float
    step_s_max: float
    latency: Latency


def repeat(clients: Sequence[Callable[[], object]], seconds: float) -> Totals:
    """Steps under way at the end are finished, counted and timed. Any error stops all."""
    stop = Event()

    def run(step: Callable[[], object]) -> list[float]:
        durations_s: list[float] = []
        while not (durations_s and stop.is_set()):
            began = monotonic()
            step()
            durations_s.append(monotonic() - began)
        return durations_s

    began = monotonic()
    with ThreadPoolExecutor(len(clients)) as threads:
        try:
            runs = [threads.submit(run, step) for step in clients]
            wait(runs, seconds, return_when=FIRST_EXCEPTION)
        finally:
            stop.set()
    elapsed_s = monotonic() - began
    durations_s = [duration_s for done in runs for duration_s in done.result()]
    return Totals(len(durations_s), elapsed_s, max(durations_s), Latency.of_seconds(durations_s))
