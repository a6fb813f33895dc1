"""Totally-ordered multicast: a replicated log whose sequencer is the primary.

A command travels `forwarder` -> `sequencer` -> `replication` -> `follower`, and every node
delivers the committed entries of its `log` in order. `read_index` makes reads linearizable.
"""
