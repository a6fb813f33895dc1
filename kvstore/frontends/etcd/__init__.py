"""etcd's v3 API, as a translation onto our own commands. It stores nothing of its own.

The modules here know no encoding: `kv` makes our operations of etcd's requests, `watches` and
`streams` run its watches, and `errors` and `revisions` convert. `gateway` speaks etcd's JSON.
"""
