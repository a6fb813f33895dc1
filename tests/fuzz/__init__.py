"""Fuzzing of the parsers that this project wrote. `targets.py` has the table."""
