"""Where the search for each planted bug starts, if the first few seeds do not show it.

A change to the simulator or to a protocol moves a bug to other seeds. Its test then still passes,
but searches for longer. Put the seed that it prints here.
"""

KNOWN_SEEDS = {
    "accept_any_fence": 6,
    "commit_an_older_epoch_by_counting": 82,
    "forget_ids_by_the_clock_alone": 16,
    "grow_with_flags_that_found": 29,
    "let_a_shared_claim_join_an_exclusive_holder": 8,
    "promise_without_comparing_logs": 86,
    "read_without_a_barrier": 3,
    "vote_with_a_disk_that_has_gone_back": 25,
}


def seeds_for(bug, count):
    first = KNOWN_SEEDS.get(bug.__name__, 0)
    for seed in first, *(seed for seed in range(count) if seed != first):
        print(f"{bug.__name__}: trying seed {seed}")
        yield seed
