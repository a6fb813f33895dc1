"""etcd's v3 JSON API, as a translation onto our own commands. It keeps no state of its own.

`forms` reads requests, `steps` turns them into operations, and `shapes` and `errors` write replies.
`routes` names the handlers, and `revisions` converts between etcd's numbers and ours.
"""
