"""Queues, which etcd lacks. Their targets are against our own `add` and put."""

from bench.compare.rows.row import Row, on
from bench.compare.scenarios import queues
from bench.compare.setups import Setup
from bench.compare.targets import Under

_COST = "CPU of the dearest of enqueue, take and ack against an add's"
_WAKE = "time until a waiting worker has a new job against a put's, %"
_WAITING, _DONE = (queues.cost_after(1_000_000, done=done) for done in (False, True))

GROUPS = {
    "queues": on(
        Setup(keys=0),
        Row("queue-1", f"{_COST}, 1 worker, %", queues.cost(1), Under(150)),
        Row("queue-200", f"{_COST}, 200 workers, %", queues.cost(200), Under(150)),
        Row("queue-wake", _WAKE, queues.wake_up, Under(200)),
        ours_only=True,
    ),
    "long-queues": on(
        Setup(keys=0),
        Row("queue-waiting", f"{_COST}, a million jobs waiting, %", _WAITING, Under(150)),
        Row("queue-done", f"{_COST}, a million jobs done, %", _DONE, Under(150)),
        ours_only=True,
        once=True,
    ),
}
