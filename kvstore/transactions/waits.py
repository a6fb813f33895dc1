"""Report each wait for a transaction's lock to the sampler and the log of slow requests."""

from kvstore.api.errors import quoted
from kvstore.state.spans import first_key
from kvstore.transactions.locks import Blocker, Owner
from kvstore.usage.sampler import Measure, Sampler
from kvstore.usage.slow_log import SlowLog


class WaitReporter:
    def __init__(self, sampler: Sampler, slow_log: SlowLog) -> None:
        self._sampler = sampler
        self._slow_log = slow_log

    def on_wait(self, blocker: Blocker) -> None:
        self._sampler.add(Measure.WAITS, first_key(blocker.wanted))

    def on_wait_over(
        self, waiter: Owner, blocker: Blocker, waited_ms: float, now_ms: float
    ) -> None:
        self._sampler.add(Measure.WAITED_MS, key := first_key(blocker.wanted), waited_ms)
        if waited_ms >= self._slow_log.threshold_ms:
            cause = f"the lock on {quoted(key)}, behind {blocker.owner}"
            self._slow_log.add(str(waiter), waiter.token, waited_ms, cause, now_ms)
