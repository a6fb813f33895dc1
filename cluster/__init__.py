"""Coordination protocols. They know nodes, messages and opaque payloads, and do no I/O.

This folder is imported as `kvstore_cluster`. Start at `member`, which wires the others together
and says how to drive them.
"""
