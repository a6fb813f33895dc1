"""etcd's gRPC API, as a codec.

`router` finds a call's method and its caller, `handlers` makes the call, `decoding` reads requests,
and `leader_guard` serves the clients that send `hasleader`.
"""
