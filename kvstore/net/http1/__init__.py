"""An HTTP/1.1 server on llhttp. It knows no routes, and nothing of what a reply's body says.

`protocol` is given a client's bytes, and has `request` parse them. It calls the handler with each
request, and writes the reply to the `connection`.
"""
