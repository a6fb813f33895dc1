"""Clients' connections: HTTP/1.1, TLS, and the bounds on the time and memory that they take."""
