"""A simulated world for protocols that do no I/O: time, processes, a network and disks.

All chance comes from the scheduler's one seeded generator, so a run replays exactly.
"""
