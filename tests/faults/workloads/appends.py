"""Transactions that read lists and append to them are strictly serializable, in every mode.

Every other list is a JSON array in one key, which an append reads and writes back. The rest are
ranges, with a key for each element, so that blind writes and phantoms are tried too.
"""

import asyncio

from tests.checkers import serializability
from tests.faults.workloads.base import LIBRARY, ONCE, REPEATING, Keys, Workload

MODES = "optimistic", "2pl", "timestamp"
LIMITS = {"deadline": 1, "idle_timeout": 0.5}  # Clients walk away, and leave their locks behind.

_READ, _APPEND = "read", "append"
_ON_ARRAYS = [_READ], [_READ], [_READ, _APPEND], [_READ, _APPEND, _APPEND, _READ]
_ON_RANGES = [_READ], [_READ], [_APPEND], [_READ, _APPEND], [_APPEND, _APPEND]
_THINK_S_MAX = 0.03  # Between the reads and the commit, so that transactions overlap.


class Appends(Workload):
    name = "appends"
    kinds = "one-shot", *MODES
    styles = ONCE, ONCE, REPEATING, LIBRARY, LIBRARY
    pause_s = 0.12

    def __init__(self, history, urls, rng):
        super().__init__(history, urls, rng)
        self._keys = Keys(self.prefix, rng, width=4, uses=15)

    async def step(self, client):
        kind, steps = self.rng.choice(self.kinds), []
        for key in map(_name, self._keys.pick(self.rng.randint(1, 3))):
            on_arrays = [[_READ]] if kind == "one-shot" else _ON_ARRAYS
            for verb in self.rng.choice(_ON_RANGES if _is_range(key) else on_arrays):
                steps.append([verb, key, client.unique() if verb == _APPEND else None])
        if kind == "one-shot":
            await self._at_once(client, steps)
            return
        with client.call(kind, value=steps) as op:
            op.result = await client.db.transact(lambda tx: self._run(tx, steps), kind, **LIMITS)

    async def conclude(self, client):
        for key in self._keys.used:
            await self.insist(client, self._at_once, [[_READ, _name(key), None]])

    judge = staticmethod(serializability.check)

    async def _at_once(self, client, steps):
        with client.call("one-shot", value=steps) as op:
            done = await client.db.txn(then=[_operation(*step) for step in steps])
            op.result = [
                [verb, key, element or _elements(result)]
                for (verb, key, element), result in zip(steps, done.results, strict=True)
            ]
        return op

    async def _run(self, tx, steps):
        done, arrays = [], {}
        for verb, key, value in steps:
            if verb == _READ and _is_range(key):
                value = [entry.value async for entry in tx.list(key)]
            elif verb == _READ:
                value = arrays[key] = await tx.get(key, [])
            elif _is_range(key):
                tx.append(key, value)
            else:
                arrays[key] = [*arrays[key], value]
                tx.put(key, arrays[key])
            done.append([verb, key, value])
        await asyncio.sleep(self.rng.uniform(0, _THINK_S_MAX))
        return done


def _name(key):
    return f"{key}/" if int(key[-1]) % 2 else key


def _is_range(key):
    return key.endswith("/")


def _operation(verb, key, element):
    if verb == _APPEND:
        return {"op": "append", "prefix": key, "value": element}
    return {"op": "list", "prefix": key} if _is_range(key) else {"op": "get", "key": key}


def _elements(result):
    if "entries" in result:
        return [entry.value for entry in result["entries"]]
    return result["entry"].value if result["entry"] else []
