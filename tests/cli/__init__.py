"""The commands, on a node that these tests share. It stops when they end."""
