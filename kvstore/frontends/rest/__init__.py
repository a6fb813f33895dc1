"""Our own HTTP API, under `/v1`."""
