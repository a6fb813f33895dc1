"""The HTTP interface. Handlers decode, make one call, and encode."""
