"""An HTTP/1.1 server on llhttp. It knows no routes, and nothing of what a reply's body says.

`protocol` is given a client's bytes, and has `request` parse them. It calls the handler with each
request, and writes the reply to the `connection`.

A general framework such as aiohttp runs every ready handler before it looks at a socket again, so
many clients at once could keep a primary from its peers. It has no limits on stalled bodies,
connections or total memory, and an empty handler took twice the CPU there: 23 µs instead of 11, on
two Arm cores.
"""
