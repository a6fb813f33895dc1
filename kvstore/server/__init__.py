"""A real node's process: all that the simulator replaces.

`serve` starts and stops it, and `driver` runs the node on the event loop. The node reaches other
nodes through `peers/`, and its logs and states through `disk/`.
"""
