"""The algorithm lab: the classic alternatives, run and measured beside the ones that we ship.

Each family is a folder. Its `trial` gives every algorithm the same work, checks the outcome from
outside, and takes its counts from the simulator's network. Each other file is one algorithm.

To add one, copy its nearest neighbour and list it in the family's `__init__`: the page, the command
line and the tests all find it there.
"""
