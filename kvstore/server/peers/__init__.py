"""The connections between nodes: the protocols' messages, and state transfer."""
