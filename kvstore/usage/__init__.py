"""Who uses a node, and how much: sampling, the limits on rates, and the log of slow requests."""
