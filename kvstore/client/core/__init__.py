"""What both clients decide, written once as plans that do no I/O. `effects` defines a plan."""
