"""The production node, run in a simulated world. Start at `run`, or at any `test_` story."""
