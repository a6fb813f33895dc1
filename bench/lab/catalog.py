"""Every algorithm in the lab."""

from bench.lab import clocks, concurrency, election, global_state, mutex, ordering
from bench.lab.algorithm import Algorithm, Family

FAMILIES: list[Family] = [
    each.FAMILY for each in (ordering, mutex, election, clocks, global_state, concurrency)
]
ALGORITHMS: dict[str, Algorithm] = {
    algorithm.name: algorithm for family in FAMILIES for algorithm in family.algorithms
}
