"""etcd's v3 JSON API, as a translation onto our own commands. It keeps no state of its own.

etcd's empty store is at revision 1 and ours at 0, so each revision is one higher on this side.

`forms` reads requests, `steps` turns them into operations, and `shapes` and `errors` write replies.
`gateway` has the handlers, which are imported only when the first request for one comes.
"""
