"""The feature level: which release's rules the whole cluster follows.

All members must apply an entry alike, so a rule, a message or a stored form cannot change just
because one node was upgraded. The level is part of the membership. The primary raises it with a log
entry once every member has said that it can follow, and it never falls. Each entry is applied under
the level that the entries before it had set, so an old log replays under its own rules.

    1   release 0.2.0
    2   release 0.3.0
"""

FIRST = 1
NEWEST = 2  # The highest that this release can follow.
