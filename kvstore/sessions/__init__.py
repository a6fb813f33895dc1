"""The session keyspace: writable on any live node, and replicated by causal multicast.

A key holds a set of versions. A write or delete removes the versions that its context covers, and
those are all among its causes. So every node ends up with the same set whatever order concurrent
writes arrive in, concurrent writes are all kept, and a delete needs no tombstone.

`state` is what writes mean, `keeper` takes them through the log, `writers` batches and answers this
node's own, and `merge` joins two whole states.
"""
