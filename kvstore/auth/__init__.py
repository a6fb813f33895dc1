"""Who is asking, and what they may touch. `kvstore/state/access.py` stores the tokens."""
