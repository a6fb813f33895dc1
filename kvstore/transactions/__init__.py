"""Interactive transactions. They live on the primary, and any node relays to it.

The serial order is always the order of revisions. Two rules keep it so for every mode that takes
locks, and for the plain writes among them:

  - a write is sequenced only when no other open transaction has read what it changes;
  - a read is granted only when the writes already sequenced on its keys have been applied.

Read `locks` for the table that holds those rules, `transaction` for the three modes on top of it,
and `admission` for plain writes. `coordinator` keeps them all moving.
"""
