"""Where the search for each planted bug starts, if the first few seeds do not show it.

A change to the simulator or to a protocol moves a bug to other seeds. Its test then still passes,
but searches for longer. Put the seed that it prints here.
"""

KNOWN_SEEDS = {}


def seeds_for(bug, count):
    first = KNOWN_SEEDS.get(bug.__name__, 0)
    for seed in first, *(seed for seed in range(count) if seed != first):
        print(f"{bug.__name__}: trying seed {seed}")
        yield seed
