"""The REST API, on a cluster that these tests share. It stops when they end."""
