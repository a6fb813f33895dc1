"""A replicated, transactional key-value store behind plain HTTP."""

__version__ = "0.1.0"
