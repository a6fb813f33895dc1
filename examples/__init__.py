"""Whole programs that are built on kvstore."""
