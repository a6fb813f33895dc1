"""Give back what a call holds, even if the call is cancelled or interrupted while it does so."""

from collections.abc import Callable

from kvstore.client.core.effects import Plan, Spawn, WaitForJob

WAIT_S = 2  # How long an interrupted caller is kept waiting.


def despite_interrupts(start: Callable[[], Plan[None]]) -> Plan[None]:
    """`start` makes a plan that is safe to repeat, and raises nothing of its own."""
    try:
        yield from start()
    except GeneratorExit:
        raise
    except BaseException:
        # In the background, the caller's next interrupt cannot reach it.
        job = yield Spawn(start(), is_clean_up=True)
        yield WaitForJob(job, WAIT_S)
        raise
