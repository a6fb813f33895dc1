"""etcd 3.5's API, as a translation onto our own commands. It stores nothing of its own.

`methods` lists the calls. Their handlers, in the modules here, take and return the protobuf
messages of `messages`, and know no encoding. The two codecs are `grpc` and `gateway`, for JSON.
"""
