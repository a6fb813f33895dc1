"""One node: the protocols, the log and the state, wired together. Nothing here does I/O."""
