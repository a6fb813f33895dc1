"""The forms of our own HTTP API, which the clients and the REST front end share."""
