"""Watches: every change to some keys, in order, once each, from any node.

A watcher is a span and a revision. Events come from the stored history, so a watcher that is slow
holds no memory and no writer: it just falls behind, until the history is trimmed under it.

`hub` feeds the watchers that are current, all together. `replay` feeds one that is behind, and
those that are behind share a `history_index`. Both give typed `messages` to the watcher's sink,
which belongs to a front end and does the encoding.
"""
