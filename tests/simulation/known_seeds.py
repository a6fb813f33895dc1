"""Where the search for each planted bug starts, if the first few seeds do not show it.

A change to the simulator or to a protocol moves a bug to other seeds. Its test then still passes,
but searches for longer. Put the seed that it prints here.
"""

KNOWN_SEEDS = {
    "accept_any_fence": 6,
    "commit_an_older_epoch_by_counting": 86,
    "count_without_telling_the_transaction": 1,
    "forget_ids_by_the_clock_alone": 46,
    "grow_with_flags_that_found": 26,
    "let_a_shared_claim_join_an_exclusive_holder": 8,
    "promise_without_comparing_logs": 53,
    "read_without_a_barrier": 3,
    "resend_for_a_new_epoch_before_applying_an_entry_of_it": 27,
    "skip_changes_if_the_newest_is_unwatched": 1,
    "vote_with_a_disk_that_has_gone_back": 47,
}


def seeds_for(bug, count):
    first = KNOWN_SEEDS.get(bug.__name__, 0)
    for seed in first, *(seed for seed in range(count) if seed != first):
        print(f"{bug.__name__}: trying seed {seed}")
        yield seed
