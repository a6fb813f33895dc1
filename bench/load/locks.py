"""Take turns at a few locks. Each holder signs a key with its fence, and looks again as it leaves.

Both steps are fenced, so a holder that stalls past its lease is a failed request and no violation.
"""

import random
from typing import ClassVar

from bench.load.checks import expect
from bench.load.user import CheckingUser
from kvstore import ConditionFailed, Held, Operation

_WAIT_S = 10


class Locks(CheckingUser):
    mix: ClassVar = {"hold": 1}

    def hold(self) -> None:
        name = f"{self.data.prefix}locks/{random.randrange(self.data.options.locks)}"
        with self.db.lock(name, wait=_WAIT_S) as held:
            before = self._sign(name, held)
            after = self._sign(name, held)
        # Getting here means that the lease lasted: otherwise the block raises `LockLost`.
        evidence = {"lock": name, "fence": held.fence, "before": before, "after": after}
        expect(before is not None and after == held.fence, "a lock had two holders", **evidence)
        expect(isinstance(before, int) and before < held.fence, "a fence did not rise", **evidence)

    def _sign(self, key: str, held: Held[bool]) -> object:
        """Returns the last signature, or None if the lock has passed to another."""
        get: Operation = {"op": "get", "key": key}
        put: Operation = {"op": "put", "key": key, "value": held.fence}
        try:
            last = self.db.txn(then=[get, put], fence=held).results[0]["entry"]
        except ConditionFailed:
            return None
        return last.value if last else 0
