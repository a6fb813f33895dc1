"""What `type=` adds to a read: the same calls with and without it, in turns."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from statistics import median
from time import monotonic
from typing import Any, Literal
from uuid import UUID

from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample
from bench.compare.setups import Settings
from bench.compare.systems.base import System, settle
from kvstore import Client

_ORDERS = 100


@dataclass
class _Order:
    id: int
    user: str
    items: list[str]
    total: Decimal
    placed: datetime
    ref: UUID


def extra_time(call: Literal["get", "list"]) -> Measure:
    """The median time of a call with `type=`, as a percentage above that of one without."""

    def measure(system: System, settings: Settings) -> Sample:
        order = _Order(1, "ann", ["hat", "pen"], Decimal("12.50"), datetime.now(UTC), UUID(int=1))
        with Client(system.nodes.url(settle(system))) as db:
            db.txn(
                then=[{"op": "put", "key": ("typed", n), "value": order} for n in range(_ORDERS)]
            )
            reads: dict[str, Callable[[Any], object]] = {
                "get": lambda kind: db.get(("typed", 1), type=kind),
                "list": lambda kind: [*db.list(("typed",), type=kind)][-1].value,
            }
            if (found := reads[call](_Order)) != order:
                raise BenchError(f"a typed {call} returned {found!r:.200}")
            durations_s: dict[type | None, list[float]] = {None: [], _Order: []}
            deadline = monotonic() + settings.seconds
            while monotonic() < deadline:
                for kind, taken in durations_s.items():
                    began = monotonic()
                    reads[call](kind)
                    taken.append(monotonic() - began)
            db.delete(prefix=("typed",))
        plain_us, typed_us = (1e6 * median(taken) for taken in durations_s.values())
        remark = f"{typed_us:.0f} µs against {plain_us:.0f}"
        return Sample(100 * (typed_us / plain_us - 1), remark=remark)

    return measure
