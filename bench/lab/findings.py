"""What a run is given, and what is seen of it from outside."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

TRANSIT_MS = 1  # The least that any message takes.


@dataclass(frozen=True)
class Conditions:
    jitter_ms: float = 0.5  # Each message takes up to this much longer.
    asymmetry_ms: float = 0  # And one to a higher id takes this much longer still.
    drift_ppm: float = 50  # Odd nodes' clocks gain this much, and even nodes' lose it.
    loss: float = 0  # This and the next are shares of all messages.
    overtaken: float = 0
    spell_ms: float = math.inf  # How long those two last.


@dataclass
class Arrow:
    sender: int
    receiver: int
    kind: str
    sent_ms: float
    arrived_ms: float | None = None


class Mark(NamedTuple):
    node: int
    label: str
    from_ms: float
    to_ms: float


@dataclass
class Film:
    """The part of a run that its space-time diagram shows."""

    names: dict[int, str] = field(default_factory=dict)
    arrows: list[Arrow] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)


@dataclass
class Findings:
    n: int
    conditions: Conditions
    figures: dict[str, float] = field(default_factory=dict)
    sent: dict[str, Counter[str]] = field(default_factory=dict)  # By phase, then by kind.
    checked: list[str] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)  # By property: the first evidence.
    film: Film = field(default_factory=Film)

    def check(self, name: str, holds: object, evidence: str) -> None:
        if name not in self.checked:
            self.checked.append(name)
        if not holds:
            self.broken.setdefault(name, evidence)
