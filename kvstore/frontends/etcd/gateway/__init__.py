"""etcd's JSON gateway, as a codec.

`routes` has the paths, `handlers` makes the calls, `forms` reads requests, and `shapes` writes
responses.
"""
