"""The session keyspace: writable on any live node, and replicated by causal multicast.

A key holds a set of versions. A write or delete removes the versions that its context covers, and
those are all among its causes. So every node ends up with the same set whatever order concurrent
writes arrive in, and concurrent writes are all kept.

A put with a write id may be taken more than once, by any nodes. Its copies make one version, which
has the earliest copy's timestamp and is removed by a context that covers any of them. The id is
then kept as a tombstone, which stops the copies that are still on their way.

A key's "place" is its row key: the session's name, and then the key. `state` is what writes mean,
`apply_loop` takes them through the log, `writers` batches and answers this node's own, `merge`
joins two whole states, and `write_ids` decides how long ids are taken and kept.
"""
