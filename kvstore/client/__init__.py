"""`Client` and `AsyncClient`. Import them from `kvstore`.

Every call is written once, in `core`, as a plan: a generator that yields the I/O that it needs.
`blocking` and `asynchronous` do that I/O through `transport`, and decide nothing.
"""
