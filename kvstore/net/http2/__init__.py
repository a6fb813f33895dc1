"""A gRPC server on libnghttp2. It knows no methods, and nothing of what a message says.

`protocol` is given a client's bytes, and has `session` parse them. It runs the handler with each
`call`, and writes the replies of a whole turn at once. `grpc` has gRPC's codes and formats.
`client` is the little that `kvstore restore` needs to read another server.
"""
