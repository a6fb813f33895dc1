"""etcd's v3 JSON gateway.

`routes` names the handlers, `forms` reads requests, and `shapes` and `messages` write replies.
"""
