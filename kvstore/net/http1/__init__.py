"""An HTTP/1.1 server on llhttp. It knows no routes."""
