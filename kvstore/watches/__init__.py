"""Watches: every change to some keys, in order, once each, from any node.

A watcher is a span and a revision. Events come from the stored history, so a watcher that is slow
holds no memory and no writer: it just falls behind, until the history is trimmed under it.

`hub` feeds the watchers that are current, all together. `catch_up` feeds one that is not.
"""
