"""Who belongs to the cluster: how it is first formed, how it changes, and whom a node talks to."""
